#pragma once

#include <string_view>

#include "pjrt/state.h"

// Why a program cannot be compiled, and what to do about it.
namespace pjrt_bridge::internal {

// Refuses what is commonly passed in place of MLIR.
Status CheckIsMlir(std::string_view program);

Status ShardedProgramError();

// The plugin's `failure`, with its cause where we can tell it, and a remedy.
Status ExplainCompileFailure(const ClientState& client, std::string_view program,
                             size_t device_count, const Status& failure);

}  // namespace pjrt_bridge::internal
