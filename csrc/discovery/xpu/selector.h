#pragma once

#include <string>
#include <vector>

namespace pjrt_bridge::internal {

// Which of `count` Level Zero GPUs the SYCL runtime keeps under ONEAPI_DEVICE_SELECTOR, in
// ascending order. None, with `why_short`, if the runtime would fail or workers could not have
// them.
std::vector<int> UnderSelector(const std::string& selector, size_t count, std::string& why_short);

}  // namespace pjrt_bridge::internal
