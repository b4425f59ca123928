#include "pjrt/state.h"

namespace pjrt_bridge {

int Device::id() const { return state_->id; }
const std::string& Device::platform() const { return state_->client->platform; }
const std::string& Device::kind() const { return state_->kind; }
int Device::process_index() const { return state_->process_index; }
const Options& Device::attributes() const { return state_->attributes; }

StatusOr<std::map<std::string, int64_t>> Device::MemoryStats() const {
  std::map<std::string, int64_t> counters;
  PJRT_ARGS(PJRT_Device_MemoryStats, stats);
  stats.device = state_->raw;
  Status status = PJRT_CALL(state_->client->api(), PJRT_Device_MemoryStats, stats);
  if (status.code() == StatusCode::kUnimplemented) return counters;
  PJRT_BRIDGE_RETURN_IF_ERROR(status);

  counters["bytes_in_use"] = stats.bytes_in_use;
#define COPY_IF_SET(name) \
  if (stats.name##_is_set) counters[#name] = stats.name
  COPY_IF_SET(peak_bytes_in_use);
  COPY_IF_SET(num_allocs);
  COPY_IF_SET(largest_alloc_size);
  COPY_IF_SET(bytes_limit);
  COPY_IF_SET(bytes_reserved);
  COPY_IF_SET(peak_bytes_reserved);
  COPY_IF_SET(bytes_reservable_limit);
  COPY_IF_SET(largest_free_block_bytes);
  COPY_IF_SET(pool_bytes);
  COPY_IF_SET(peak_pool_bytes);
#undef COPY_IF_SET
  return counters;
}

}  // namespace pjrt_bridge
