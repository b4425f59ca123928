#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "pjrt_bridge/status.h"

// A program, as text or bytecode, on its way to the plugin.
namespace pjrt_bridge::internal {

// The bytes of the file at `path`, which is as people type it.
PJRT_BRIDGE_API StatusOr<std::string> ReadProgram(const std::string& path);

// What to hand to the plugin, or why the program would crash it or give a wrong answer.
StatusOr<std::string> PrepareProgram(std::string_view program, size_t replica_count);

// Whether the text, or the table of names in bytecode, contains one of `words`.
bool MentionsAny(std::string_view program, const std::vector<std::string>& words);

// Whether it has code for one shard of an array, as jax.shard_map and jax.pmap write.
bool IsWrittenForShards(std::string_view program);

// False only if every replica's results stay the same when the replicas are numbered differently.
bool MayDependOnReplicaOrder(std::string_view program, size_t replica_count);

}  // namespace pjrt_bridge::internal
