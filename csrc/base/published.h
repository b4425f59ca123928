#pragma once

#include <atomic>

namespace pjrt_bridge {

// A value that readers get without a lock, so a forked child can always read it.
// Earlier values stay allocated, since a reader may hold one; setting one of them again reuses it.
// Constant-initialised and never destroyed.
template <typename T>
class Published {
 public:
  // Null when there is no value.
  const T* Get() const { return current_.load(std::memory_order_acquire); }

  const T* Set(const T& value) {
    Node* node = newest_.load();
    while (node != nullptr && !(node->value == value)) node = node->older;
    if (node == nullptr) {
      node = new Node{value, newest_.load()};
      while (!newest_.compare_exchange_weak(node->older, node)) {
      }
    }
    current_ = &node->value;
    return &node->value;
  }

  void Clear() { current_ = nullptr; }

 private:
  struct Node {
    T value;
    Node* older;
  };
  std::atomic<Node*> newest_{nullptr};
  std::atomic<const T*> current_{nullptr};
};

}  // namespace pjrt_bridge
