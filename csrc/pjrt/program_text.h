#pragma once

#include <cstdint>
#include <string_view>

#include "pjrt_bridge/status.h"

// What can be learnt from MLIR text without MLIR. Malformed text is left for the plugin to refuse.
namespace pjrt_bridge::internal {

// Refuses text on which XLA would crash: a function that has no body or reaches itself, and
// brackets and calls that nest deeply enough to overflow its stack.
Status CheckTextStructure(std::string_view text);

// The highest replica that a collective names, or -1.
int64_t HighestReplicaInText(std::string_view text);

}  // namespace pjrt_bridge::internal
