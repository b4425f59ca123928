#pragma once

#include "pjrt_bridge/export.h"

namespace pjrt_bridge {

// The version of the loaded core, such as "0.1.0".
PJRT_BRIDGE_API const char* Version();

}  // namespace pjrt_bridge
