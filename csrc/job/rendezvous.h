#pragma once

#include "pjrt_bridge/placement.h"

namespace pjrt_bridge::internal {

// "127.0.0.1", or "::1" on a host that has only IPv6.
PJRT_BRIDGE_API std::string Loopback();

// MASTER_ADDR and MASTER_PORT for processes that no single launcher call starts, so that each must
// work them out alike. Inherited values win. `first_host` is empty unless the hardware names it.
StatusOr<EnvironmentChanges> SharedRendezvous(const Host& host, const Placement& outer,
                                              const std::string& first_host);

}  // namespace pjrt_bridge::internal
