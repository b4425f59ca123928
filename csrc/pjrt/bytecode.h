#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/text.h"

// What can be learnt from MLIR bytecode without MLIR.
namespace pjrt_bridge::internal {

inline constexpr std::string_view kBytecodeMagic = "ML\xEFR";

inline bool IsBytecode(std::string_view program) { return StartsWith(program, kBytecodeMagic); }

struct BytecodeFacts {
  std::vector<int64_t> stablehlo_version;  // Such as {1, 15, 0}; empty if another tool wrote it.
  int64_t highest_replica = -1;            // That a collective names.
};

// Nothing for anything but whole bytecode of format version 5 or 6, as MLIR has written since 2023.
std::optional<BytecodeFacts> ReadBytecode(std::string_view program);

// The highest of the packed 64-bit integers in an attribute's data, or -1.
int64_t HighestInt64In(std::string_view data);

}  // namespace pjrt_bridge::internal
