#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

namespace pjrt_bridge {

// {first, first + 1, ...}, `count` of them.
inline std::vector<int> Iota(size_t count, int first = 0) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

template <typename Range, typename Item>
bool Contains(const Range& range, const Item& item) {
  return std::find(std::begin(range), std::end(range), item) != std::end(range);
}

// The items at `indices`, in that order. An index past the end is left out: hardware can vanish
// between two looks at it.
template <typename Item>
std::vector<Item> Pick(const std::vector<Item>& items, const std::vector<int>& indices) {
  std::vector<Item> picked;
  for (size_t index : indices) {
    if (index < items.size()) picked.push_back(items[index]);
  }
  return picked;
}

}  // namespace pjrt_bridge
