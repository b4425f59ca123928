#pragma once

#include "pjrt_bridge/host.h"

namespace pjrt_bridge::internal {

// The cores in this process's affinity mask, capped by its cgroups' quotas. At least 1.
int UsableCores(const Host& host);

}  // namespace pjrt_bridge::internal
