#pragma once

#include "pjrt_bridge/placement.h"

namespace pjrt_bridge::internal {

// MASTER_ADDR and MASTER_PORT for processes that no single launcher call starts, so that each must
// work them out alike. Inherited values win. `first_host` is empty unless the hardware names it.
StatusOr<EnvironmentChanges> SharedRendezvous(const Host& host, const Placement& outer,
                                              const std::string& first_host);

}  // namespace pjrt_bridge::internal
