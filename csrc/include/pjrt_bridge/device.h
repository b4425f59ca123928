#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "pjrt_bridge/options.h"
#include "pjrt_bridge/status.h"

namespace pjrt_bridge {

namespace internal {
struct DeviceState;
}

// What PJRT computes on. Cheap to copy; keeps its client alive.
class PJRT_BRIDGE_API Device {
 public:
  explicit Device(std::shared_ptr<const internal::DeviceState> state) : state_(std::move(state)) {}

  // Unique within the client. On TPU it follows the chip's position and need not be an ordinal.
  int id() const;
  const std::string& platform() const;
  const std::string& kind() const;
  // The owning process's index among those that form the client.
  int process_index() const;
  const Options& attributes() const;

  // Counters such as "bytes_in_use". Empty if the plugin keeps none.
  StatusOr<std::map<std::string, int64_t>> MemoryStats() const;

  bool operator==(const Device& other) const { return state_ == other.state_; }
  bool operator!=(const Device& other) const { return state_ != other.state_; }

  const internal::DeviceState& state() const { return *state_; }

 private:
  std::shared_ptr<const internal::DeviceState> state_;
};

}  // namespace pjrt_bridge
