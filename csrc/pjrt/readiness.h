#pragma once

#include <future>

#include "pjrt_bridge/buffer.h"

namespace pjrt_bridge::internal {

// For a wait that can be given up. The future is set once the buffer's computation has ended, well
// or badly. It is not valid() if the plugin cannot tell. Reading the buffer reports any error.
PJRT_BRIDGE_API std::future<void> WhenReady(const Buffer& buffer);

}  // namespace pjrt_bridge::internal
