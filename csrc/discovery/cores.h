#pragma once

#include <set>

#include "pjrt_bridge/host.h"

namespace pjrt_bridge::internal {

// The numbers in one of Linux's lists, such as "0-3,8".
std::set<int> ParseCpuList(const std::string& list);

// The calling thread's affinity mask. A described host may state it, as Cpus_allowed_list in its
// /proc/self/status.
std::set<int> AllowedCpus(const Host& host);

// The cores in this process's affinity mask, capped by its cgroups' quotas. At least 1.
int UsableCores(const Host& host);

}  // namespace pjrt_bridge::internal
