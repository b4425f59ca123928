#include "pjrt_bridge/version.h"

namespace pjrt_bridge {

const char* Version() { return PJRT_BRIDGE_VERSION; }

}  // namespace pjrt_bridge
