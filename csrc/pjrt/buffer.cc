#include <cstring>
#include <numeric>

#include "base/text.h"
#include "pjrt/element_types.h"
#include "pjrt/state.h"

namespace pjrt_bridge {
namespace {

// A layout is a list of axes, from the one that varies fastest in memory to the slowest.
using Layout = std::vector<int64_t>;

Layout RowMajor(size_t rank) {
  Layout layout(rank);
  std::iota(layout.rbegin(), layout.rend(), 0);
  return layout;
}

// Row-major if the plugin does not say.
Layout LayoutOnDevice(const PJRT_Api* api, PJRT_Buffer* buffer, size_t rank) {
  PJRT_ARGS(PJRT_Buffer_GetMemoryLayout, get);
  get.buffer = buffer;
  const auto& tiled = get.layout.tiled;
  bool known = rank > 1 && PJRT_CALL(api, PJRT_Buffer_GetMemoryLayout, get).ok() &&
               get.layout.type == PJRT_Buffer_MemoryLayout_Type_Tiled &&
               tiled.minor_to_major_size == rank;
  return known ? Layout(tiled.minor_to_major, tiled.minor_to_major + rank) : RowMajor(rank);
}

// Copies the buffer without tiles or padding.
Status Transfer(const PJRT_Api* api, PJRT_Buffer* buffer, const Layout& layout, void* out,
                size_t size) {
  PJRT_Buffer_MemoryLayout on_host = {};
  on_host.struct_size = PJRT_Buffer_MemoryLayout_STRUCT_SIZE;
  on_host.type = PJRT_Buffer_MemoryLayout_Type_Tiled;
  on_host.tiled.struct_size = PJRT_Buffer_MemoryLayout_Tiled_STRUCT_SIZE;
  on_host.tiled.minor_to_major = layout.data();
  on_host.tiled.minor_to_major_size = layout.size();
  PJRT_ARGS(PJRT_Buffer_ToHostBuffer, copy);
  copy.src = buffer;
  copy.host_layout = &on_host;
  copy.dst = out;
  copy.dst_size = size;
  PJRT_BRIDGE_RETURN_IF_ERROR(PJRT_CALL(api, PJRT_Buffer_ToHostBuffer, copy));
  return internal::Await(api, copy.event);
}

void ToRowMajor(const std::vector<char>& source, const Shape& shape, const Layout& layout,
                char* out) {
  const std::vector<int64_t>& sizes = shape.dimensions;
  size_t element = *Shape{shape.type, {}}.ByteSize(), stride = element;
  std::vector<int64_t> strides(sizes.size()), index(sizes.size());
  for (int64_t axis : RowMajor(sizes.size())) {
    strides[axis] = std::exchange(stride, stride * sizes[axis]);
  }
  for (size_t from = 0, to = 0; from < source.size(); from += element) {
    std::memcpy(out + to, &source[from], element);
    for (int64_t axis : layout) {  // Counts `index` up like an odometer; `to` is its offset.
      to += strides[axis];
      if (++index[axis] < sizes[axis]) break;
      to -= std::exchange(index[axis], 0) * strides[axis];
    }
  }
}

}  // namespace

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

  // Some plugins ignore the layout that they are asked for, so they are asked for their own.
  size_t rank = shape_.dimensions.size();
  Layout layout = LayoutOnDevice(api, raw_, rank);
  if (layout == RowMajor(rank)) return Transfer(api, raw_, layout, out, *needed);
  std::vector<char> staged(*needed);
  PJRT_BRIDGE_RETURN_IF_ERROR(Transfer(api, raw_, layout, staged.data(), *needed));
  ToRowMajor(staged, shape_, layout, static_cast<char*>(out));
  return OkStatus();
}

}  // namespace pjrt_bridge
