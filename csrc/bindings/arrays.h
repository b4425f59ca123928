#pragma once

#include "bindings/bind.h"

// Reading a Buffer without a copy.
namespace pjrt_bridge::python {

// Returns when the buffer's computation has ended, well or badly. Ctrl-C interrupts it.
void WaitFor(const Buffer& buffer);

// A read-only array over the buffer's own memory. `dtype` must be None or the buffer's.
py::object ToNumpyView(const Buffer& buffer, py::handle dtype);
// The same as a DLPack capsule, for a reader that knows DLPack up to `major_version`.
py::object ToDlpackView(const Buffer& buffer, int major_version);

}  // namespace pjrt_bridge::python
