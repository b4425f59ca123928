#pragma once

#include <string>
#include <vector>

#include "pjrt_bridge/status.h"

namespace pjrt_bridge::internal {

// A parsed `devices` argument.
struct DeviceRequest {
  enum class Kind { kAuto, kAll, kCount, kIndices };

  Kind kind = Kind::kAuto;
  std::vector<int> indices;  // For kCount, the first so many.
  std::string accelerator;   // Canonical, if the entries name one.

  bool is_explicit() const { return !indices.empty(); }
};

StatusOr<DeviceRequest> ParseDevices(const std::string& text);

// The value of the count that `what` names, if it is from 1 to kMaxDevices.
StatusOr<int> ParseDeviceCount(const std::string& what, const std::string& text);

}  // namespace pjrt_bridge::internal
