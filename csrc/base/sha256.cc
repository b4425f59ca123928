#include "base/sha256.h"

#include <array>
#include <cmath>
#include <cstdint>

namespace pjrt_bridge::internal {
namespace {

constexpr size_t kBlock = 64;
using State = std::array<uint32_t, 8>;

// FIPS 180-4 defines its constants as the fractions of the roots of the first primes.
template <size_t kCount>
std::array<uint32_t, kCount> RootFractions(double (*root)(double)) {
  std::array<uint32_t, kCount> words;
  for (size_t found = 0, number = 2; found < kCount; ++number) {
    size_t divisor = 2;
    while (number % divisor != 0) ++divisor;
    if (divisor == number) words[found++] = std::ldexp(std::fmod(root(number), 1), 32);
  }
  return words;
}

uint32_t Rotate(uint32_t word, int bits) { return word >> bits | word << (32 - bits); }

void Absorb(State& state, std::string_view blocks) {
  static const auto kRounds = RootFractions<64>(std::cbrt);
  for (; blocks.size() >= kBlock; blocks.remove_prefix(kBlock)) {
    uint32_t words[64] = {};
    for (size_t at = 0; at < kBlock; ++at) words[at / 4] = words[at / 4] << 8 | uint8_t(blocks[at]);
    for (int at = 16; at < 64; ++at) {
      uint32_t far = words[at - 15], near = words[at - 2];
      words[at] = words[at - 16] + (Rotate(far, 7) ^ Rotate(far, 18) ^ far >> 3) + words[at - 7] +
                  (Rotate(near, 17) ^ Rotate(near, 19) ^ near >> 10);
    }
    State mixed = state;
    for (int at = 0; at < 64; ++at) {
      auto [a, b, c, d, e, f, g, h] = mixed;
      uint32_t first = h + (Rotate(e, 6) ^ Rotate(e, 11) ^ Rotate(e, 25)) + ((e & f) ^ (~e & g)) +
                       kRounds[at] + words[at];
      uint32_t second =
          (Rotate(a, 2) ^ Rotate(a, 13) ^ Rotate(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
      mixed = {first + second, a, b, c, d + first, e, f, g};
    }
    for (size_t at = 0; at < state.size(); ++at) state[at] += mixed[at];
  }
}

}  // namespace

std::string Sha256(std::string_view bytes) {
  static const State kStart = RootFractions<8>(std::sqrt);
  State state = kStart;
  Absorb(state, bytes);
  std::string tail = std::string(bytes.substr(bytes.size() / kBlock * kBlock)) + '\x80';
  while (tail.size() % kBlock != kBlock - 8) tail += '\0';
  for (int shift = 56; shift >= 0; shift -= 8) tail += char(uint64_t{bytes.size()} * 8 >> shift);
  Absorb(state, tail);

  std::string digest;
  for (uint32_t word : state) {
    for (int shift = 28; shift >= 0; shift -= 4) digest += "0123456789abcdef"[word >> shift & 15];
  }
  return digest;
}

}  // namespace pjrt_bridge::internal
