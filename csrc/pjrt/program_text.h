#pragma once

#include <string_view>

#include "pjrt_bridge/status.h"

namespace pjrt_bridge::internal {

// Refuses the valid MLIR on which XLA crashes: a main that reaches a function with no body, or
// one that calls itself. Reads only the usual text form; anything else passes.
Status CheckCalls(std::string_view program);

}  // namespace pjrt_bridge::internal
