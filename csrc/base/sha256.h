#pragma once

#include <string>
#include <string_view>

namespace pjrt_bridge::internal {

inline constexpr size_t kSha256Digits = 64;

// The SHA-256 digest, in lower-case hexadecimal.
std::string Sha256(std::string_view bytes);

}  // namespace pjrt_bridge::internal
