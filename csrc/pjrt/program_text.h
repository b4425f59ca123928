#pragma once

#include <string_view>
#include <vector>

#include "pjrt_bridge/status.h"

namespace pjrt_bridge::internal {

// Refuses valid MLIR that XLA mishandles. It crashes on a function that has no body or calls
// itself, and on one device it drops a collective that is meant for several. Bytecode always
// passes.
Status CheckProgramText(std::string_view program, size_t replica_count);

// Whether the text, or the table of names in bytecode, contains one of `words`.
bool MentionsAny(std::string_view program, const std::vector<std::string>& words);

// False only if every replica's results stay the same when the replicas are numbered differently.
bool MayDependOnReplicaOrder(std::string_view program, size_t replica_count);

}  // namespace pjrt_bridge::internal
