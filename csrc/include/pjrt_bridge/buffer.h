#pragma once

#include <memory>

#include "pjrt_bridge/device.h"
#include "pjrt_bridge/shape.h"

struct PJRT_Buffer;

namespace pjrt_bridge {

namespace internal {
struct BufferState;
}

// An immutable array in one device's memory. Move-only; keeps its client alive.
// Const methods may be called from several threads at once. Once a program has used the buffer
// up (see CompileOptions::donate), every call that needs its data returns FailedPrecondition.
class PJRT_BRIDGE_API Buffer {
 public:
  // Takes ownership of `raw`, a buffer on `device`, even when it fails.
  static StatusOr<Buffer> Adopt(PJRT_Buffer* raw, Device device);

  Buffer(Buffer&& other) noexcept;
  Buffer& operator=(Buffer&& other) noexcept;
  ~Buffer();

  const Shape& shape() const { return shape_; }
  const Device& device() const { return device_; }
  PJRT_Buffer* raw() const;

  // Waits for the data, then copies it into `out`, row-major. Returns the error of the execution
  // that was to produce it, InvalidArgument if `size` is too small, Unimplemented if the element
  // type is kOther, and FailedPrecondition in a forked child.
  Status CopyToHost(void* out, size_t size) const;

  // Waits for the data and copies nothing. Returns the error of the execution that was to produce
  // it.
  Status BlockUntilReady() const;

  // Waits for the data, and lends it, row-major, with no copy. The memory stays valid while the
  // pointer lives, even without this Buffer, and until then the buffer cannot be donated. Returns
  // InvalidArgument if the device does not hold the data in host memory in that order, and
  // otherwise fails as CopyToHost() does.
  StatusOr<std::shared_ptr<const void>> View() const;

 private:
  friend class Executable;

  Buffer(PJRT_Buffer* raw, Device device);
  Status CheckReadable() const;

  std::shared_ptr<internal::BufferState> state_;  // Null once moved from.
  Device device_;
  Shape shape_;
};

}  // namespace pjrt_bridge
