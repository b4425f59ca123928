#include <cstring>
#include <numeric>
#include <thread>

#include "base/fork_guard.h"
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

// Keeps a buffer alive, and from being donated.
struct Reader {
  ~Reader() {
    PJRT_ARGS(PJRT_Buffer_DecreaseExternalReferenceCount, unpin);
    unpin.buffer = buffer->raw;
    if (pinned) (void)PJRT_CALL(buffer->api(), PJRT_Buffer_DecreaseExternalReferenceCount, unpin);
    --buffer->readers;
  }

  std::shared_ptr<internal::BufferState> buffer;
  bool pinned = false;  // Whether the plugin was told not to move the data.
};

StatusOr<std::unique_ptr<Reader>> StartReading(
    const std::shared_ptr<internal::BufferState>& buffer) {
  int readers;
  do {
    while ((readers = buffer->readers) == internal::BufferState::kOffered) {
      // A forked child lacks the thread of the run that offered it, and would spin for ever.
      PJRT_BRIDGE_RETURN_IF_ERROR(internal::CheckNotForked());
      std::this_thread::yield();
    }
    if (readers == internal::BufferState::kUsedUp) return internal::UsedUpError("This buffer");
  } while (!buffer->readers.compare_exchange_weak(readers, readers + 1));
  return std::unique_ptr<Reader>(new Reader{buffer});
}

Status AwaitData(const internal::BufferState& buffer,
                 std::unique_ptr<Reader> until_asked = nullptr) {
  PJRT_ARGS(PJRT_Buffer_ReadyEvent, ready);
  ready.buffer = buffer.raw;
  PJRT_BRIDGE_RETURN_IF_ERROR(PJRT_CALL(buffer.api(), PJRT_Buffer_ReadyEvent, ready));
  until_asked.reset();
  return internal::Await(buffer.api(), ready.event);
}

Status NoHostType() {
  return Status(StatusCode::kUnimplemented, "The host has no type for this buffer's elements.",
                "Convert them in the program, to float32 for example.");
}

}  // namespace

Status internal::UsedUpError(const std::string& what) {
  return FailedPreconditionError(
      what + " was donated to a program, which used it up.",
      "Use that program's result in its place, or compile without donate.");
}

internal::BufferState::~BufferState() {
  if (raw == nullptr) return;
  PJRT_ARGS(PJRT_Buffer_Destroy, destroy);
  destroy.buffer = raw;
  (void)PJRT_CALL(api(), PJRT_Buffer_Destroy, destroy);
}

Buffer::Buffer(PJRT_Buffer* raw, Device device)
    : state_(std::make_shared<internal::BufferState>(raw, device)), device_(std::move(device)) {}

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
    : state_(std::move(other.state_)), device_(other.device_), shape_(std::move(other.shape_)) {}

Buffer& Buffer::operator=(Buffer&& other) noexcept {
  std::swap(state_, other.state_);
  std::swap(device_, other.device_);
  std::swap(shape_, other.shape_);
  return *this;
}

Buffer::~Buffer() = default;

PJRT_Buffer* Buffer::raw() const { return state_ == nullptr ? nullptr : state_->raw; }

Status Buffer::CheckReadable() const {
  if (raw() == nullptr) return InvalidArgumentError("Cannot read a buffer that was moved from.");
  if (state_->readers == internal::BufferState::kUsedUp)
    return internal::UsedUpError("This buffer");
  return OkStatus();
}

Status Buffer::BlockUntilReady() const {
  PJRT_BRIDGE_RETURN_IF_ERROR(CheckReadable());
  // Another thread may donate the buffer during the wait, so the reader lasts only until the plugin
  // has given its event.
  PJRT_BRIDGE_ASSIGN_OR_RETURN(std::unique_ptr<Reader> reader, StartReading(state_));
  return AwaitData(*state_, std::move(reader));
}

StatusOr<std::shared_ptr<const void>> Buffer::View() const {
  PJRT_BRIDGE_RETURN_IF_ERROR(CheckReadable());
  if (!shape_.ByteSize()) return NoHostType();
  PJRT_BRIDGE_ASSIGN_OR_RETURN(std::shared_ptr<Reader> reader, StartReading(state_));
  const PJRT_Api* api = state_->api();
  PJRT_ARGS(PJRT_Buffer_IsOnCpu, where);
  PJRT_ARGS(PJRT_Buffer_IncreaseExternalReferenceCount, pin);
  PJRT_ARGS(PJRT_Buffer_OpaqueDeviceMemoryDataPointer, address);
  where.buffer = pin.buffer = address.buffer = raw();
  PJRT_BRIDGE_RETURN_IF_ERROR(PJRT_CALL(api, PJRT_Buffer_IsOnCpu, where));
  size_t rank = shape_.dimensions.size();
  if (!where.is_on_cpu || LayoutOnDevice(api, raw(), rank) != RowMajor(rank)) {
    return InvalidArgumentError(
        StrCat("Cannot view ", shape_.ToString(), " without a copy: device ", device_.id(),
               where.is_on_cpu ? " does not hold it in row-major order."
                               : " does not hold it in host memory."),
        "Read it by copying: leave copy=False out.");
  }
  PJRT_BRIDGE_RETURN_IF_ERROR(AwaitData(*state_));
  PJRT_BRIDGE_RETURN_IF_ERROR(PJRT_CALL(api, PJRT_Buffer_IncreaseExternalReferenceCount, pin));
  reader->pinned = true;
  PJRT_BRIDGE_RETURN_IF_ERROR(PJRT_CALL(api, PJRT_Buffer_OpaqueDeviceMemoryDataPointer, address));
  return std::shared_ptr<const void>(reader, address.device_memory_ptr);
}

Status Buffer::CopyToHost(void* out, size_t size) const {
  PJRT_BRIDGE_RETURN_IF_ERROR(CheckReadable());
  std::optional<size_t> needed = shape_.ByteSize();
  if (!needed) return NoHostType();
  if (size < *needed || (out == nullptr && *needed > 0)) {
    return InvalidArgumentError(StrCat("Cannot copy ", shape_.ToString(), " (", *needed,
                                       " bytes) into ", out ? size : 0, " bytes."));
  }
  if (*needed == 0) return AwaitData(*state_);
  PJRT_BRIDGE_ASSIGN_OR_RETURN(std::unique_ptr<Reader> reader, StartReading(state_));
  const PJRT_Api* api = state_->api();

  // Some plugins ignore the layout that they are asked for, so they are asked for their own.
  size_t rank = shape_.dimensions.size();
  Layout layout = LayoutOnDevice(api, raw(), rank);
  if (layout == RowMajor(rank)) return Transfer(api, raw(), layout, out, *needed);
  std::vector<char> staged(*needed);
  PJRT_BRIDGE_RETURN_IF_ERROR(Transfer(api, raw(), layout, staged.data(), *needed));
  ToRowMajor(staged, shape_, layout, static_cast<char*>(out));
  return OkStatus();
}

}  // namespace pjrt_bridge
