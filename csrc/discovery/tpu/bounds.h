#pragma once

#include <array>
#include <optional>
#include <string>

#include "base/text.h"
#include "pjrt_bridge/host.h"

namespace pjrt_bridge::internal {

// The extent of a grid of chips, hosts or processes.
struct Bounds {
  std::array<int64_t, 3> axes = {1, 1, 1};

  // "2,2,1" or "2x4". A fourth axis, which counts a chip's cores, is dropped.
  static std::optional<Bounds> Parse(const std::string& text) {
    std::string lower = Lower(text);
    std::vector<std::string> entries = SplitList(lower, lower.find('x') == lower.npos ? ',' : 'x');
    if (entries.size() < 2 || entries.size() > 4) return std::nullopt;
    Bounds bounds;
    for (size_t axis = 0; axis < std::min<size_t>(entries.size(), 3); ++axis) {
      bounds.axes[axis] = ParseInteger<uint16_t>(entries[axis]).value_or(0);
    }
    return bounds.size() > 0 ? std::optional(bounds) : std::nullopt;
  }

  // The usual grid of so many chips on one host.
  static std::optional<Bounds> OfChips(int count) {
    if (count == 1) return Bounds{{1, 1, 1}};
    if (count == 2) return Bounds{{1, 2, 1}};
    if (count == 4) return Bounds{{2, 2, 1}};
    if (count == 8) return Bounds{{2, 4, 1}};
    return std::nullopt;
  }

  int64_t size() const { return axes[0] * axes[1] * axes[2]; }
  std::string ToString() const { return Join(axes); }

  Bounds operator*(const Bounds& other) const {
    return {{axes[0] * other.axes[0], axes[1] * other.axes[1], axes[2] * other.axes[2]}};
  }

  // Nothing unless `part` tiles this grid.
  std::optional<Bounds> DividedBy(const Bounds& part) const {
    Bounds quotient{{axes[0] / part.axes[0], axes[1] / part.axes[1], axes[2] / part.axes[2]}};
    return (quotient * part).axes == axes ? std::optional(quotient) : std::nullopt;
  }
};

// libtpu's names for the grid of one process's chips, and for the grid of processes. It obeys the
// first that is set.
using BoundsNames = std::array<const char*, 3>;
inline constexpr BoundsNames kChipBoundsNames = {
    "TPU_CHIPS_PER_PROCESS_BOUNDS", "TPU_CHIPS_PER_HOST_BOUNDS", "CHIPS_PER_HOST_BOUNDS"};
inline constexpr BoundsNames kProcessBoundsNames = {"TPU_PROCESS_BOUNDS", "TPU_HOST_BOUNDS",
                                                    "HOST_BOUNDS"};

// The text that libtpu would obey; empty if there is none.
inline std::string BoundsInForce(const Host& host, const BoundsNames& names) {
  for (const char* name : names) {
    if (auto text = host.Variable(name)) return *text;
  }
  return "";
}

}  // namespace pjrt_bridge::internal
