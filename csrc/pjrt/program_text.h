#pragma once

#include <string_view>

#include "pjrt_bridge/status.h"

namespace pjrt_bridge::internal {

// Refuses valid MLIR that XLA mishandles. It crashes on a function that has no body or calls
// itself, and on one device it drops a collective that is meant for several. Bytecode always
// passes.
Status CheckProgramText(std::string_view program, size_t replica_count);

}  // namespace pjrt_bridge::internal
