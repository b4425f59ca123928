#pragma once

#include "pjrt_bridge/device.h"
#include "pjrt_bridge/shape.h"

struct PJRT_Buffer;

namespace pjrt_bridge {

// An immutable array in one device's memory. Move-only; keeps its client alive.
// Const methods may be called from several threads at once.
class PJRT_BRIDGE_API Buffer {
 public:
  // Takes ownership of `raw`, a buffer on `device`, even when it fails.
  static StatusOr<Buffer> Adopt(PJRT_Buffer* raw, Device device);

  Buffer(Buffer&& other) noexcept;
  Buffer& operator=(Buffer&& other) noexcept;
  ~Buffer();

  const Shape& shape() const { return shape_; }
  const Device& device() const { return device_; }
  PJRT_Buffer* raw() const { return raw_; }

  // Waits for the data, then copies it into `out`, row-major. Returns the error of the execution
  // that was to produce it, InvalidArgument if `size` is too small, and FailedPrecondition in a
  // forked child.
  Status CopyToHost(void* out, size_t size) const;

 private:
  Buffer(PJRT_Buffer* raw, Device device) : raw_(raw), device_(std::move(device)) {}

  PJRT_Buffer* raw_;
  Device device_;
  Shape shape_;
};

}  // namespace pjrt_bridge
