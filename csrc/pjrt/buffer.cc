#include <numeric>

#include "base/text.h"
#include "pjrt/element_types.h"
#include "pjrt/state.h"

namespace pjrt_bridge {

StatusOr<Buffer> Buffer::Adopt(PJRT_Buffer* raw, Device device) {
  Buffer buffer(raw, std::move(device));
  const PJRT_Api* api = buffer.device_.state().client->api();
  PJRT_ARGS(PJRT_Buffer_ElementType, type);
  PJRT_ARGS(PJRT_Buffer_Dimensions, dimensions);
  type.buffer = dimensions.buffer = raw;
  PJRT_BRIDGE_RETURN_IF_ERROR(PJRT_CALL(api, PJRT_Buffer_ElementType, type));
  PJRT_BRIDGE_RETURN_IF_ERROR(PJRT_CALL(api, PJRT_Buffer_Dimensions, dimensions));
  buffer.shape_ = {internal::FromPjrtType(type.type),
                   {dimensions.dims, dimensions.dims + dimensions.num_dims}};
  return buffer;
}

Buffer::Buffer(Buffer&& other) noexcept
    : raw_(std::exchange(other.raw_, nullptr)),
      device_(other.device_),
      shape_(std::move(other.shape_)) {}

Buffer& Buffer::operator=(Buffer&& other) noexcept {
  std::swap(raw_, other.raw_);
  std::swap(device_, other.device_);
  std::swap(shape_, other.shape_);
  return *this;
}

Buffer::~Buffer() {
  if (raw_ == nullptr) return;
  PJRT_ARGS(PJRT_Buffer_Destroy, destroy);
  destroy.buffer = raw_;
  (void)PJRT_CALL(device_.state().client->api(), PJRT_Buffer_Destroy, destroy);
}

Status Buffer::CopyToHost(void* out, size_t size) const {
  if (raw_ == nullptr) return InvalidArgumentError("Cannot read a buffer that was moved from.");
  std::optional<size_t> needed = shape_.ByteSize();
  if (!needed) {
    return Status(StatusCode::kUnimplemented, "The host has no type for this buffer's elements.",
                  "Convert them in the program, to float32 for example.");
  }
  if (size < *needed || (out == nullptr && *needed > 0)) {
    return InvalidArgumentError(StrCat("Cannot copy ", shape_.ToString(), " (", *needed,
                                       " bytes) into ", out ? size : 0, " bytes."));
  }
  const PJRT_Api* api = device_.state().client->api();
  if (*needed == 0) {
    PJRT_ARGS(PJRT_Buffer_ReadyEvent, ready);
    ready.buffer = raw_;
    PJRT_BRIDGE_RETURN_IF_ERROR(PJRT_CALL(api, PJRT_Buffer_ReadyEvent, ready));
    return internal::Await(api, ready.event);
  }

  // Without a layout the copy would have the device's own, which need not be row-major.
  std::vector<int64_t> minor_to_major(shape_.dimensions.size());
  std::iota(minor_to_major.rbegin(), minor_to_major.rend(), 0);
  PJRT_Buffer_MemoryLayout layout = {};
  layout.struct_size = PJRT_Buffer_MemoryLayout_STRUCT_SIZE;
  layout.type = PJRT_Buffer_MemoryLayout_Type_Tiled;
  layout.tiled.struct_size = PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE;
  layout.tiled.minor_to_major = minor_to_major.data();
  layout.tiled.minor_to_major_size = minor_to_major.size();
  PJRT_ARGS(PJRT_Buffer_ToHostBuffer, copy);
  copy.src = raw_;
  copy.host_layout = &layout;
  copy.dst = out;
  copy.dst_size = *needed;
  PJRT_BRIDGE_RETURN_IF_ERROR(PJRT_CALL(api, PJRT_Buffer_ToHostBuffer, copy));
  return internal::Await(api, copy.event);
}

}  // namespace pjrt_bridge
