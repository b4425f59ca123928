// Leaves the template's heap so that its forks copy fewer pages. A fork copies each page that it
// writes to, so its new objects should lie together, not in the gaps between old ones.
#include <cstdint>
#include <cstdlib>

#include "bindings/bind.h"

namespace pjrt_bridge::python {
namespace {

constexpr size_t kSizeStep = 16;
constexpr size_t kLargestPythonBlock = 512;
constexpr size_t kLargestCachedMallocBlock = 1032;
constexpr int kCachedPerMallocSize = 7;
constexpr size_t kSmallestMallocBlock = 24;

// So many bytes of blocks in a row mean that the allocator has reached open ground.
constexpr size_t kOpenGround = 8 << 10;
// For an allocator that never gives neighbours.
constexpr size_t kMostFilled = 128 << 10;

// The blocks are never freed. They are in pages that the template holds anyway.
void FillGaps(void* (*allocate)(size_t), size_t size) {
  intptr_t last = 0;
  for (size_t filled = 0, in_a_row = 0; in_a_row < kOpenGround && filled < kMostFilled;) {
    auto block = reinterpret_cast<intptr_t>(allocate(size));
    bool is_neighbour = static_cast<size_t>(std::abs(block - last)) < size + kSizeStep;
    in_a_row = is_neighbour ? in_a_row + size : 0;
    filled += size;
    last = block;
  }
}

void PrepareHeapForForks() {
  // To replace an entry of this cache is to write to the old entry's name, wherever that lies.
  PyType_ClearCache();
  for (size_t size = kSizeStep; size <= kLargestPythonBlock; size += kSizeStep) {
    FillGaps(PyObject_Malloc, size);
  }
  // glibc keeps a few blocks of each size aside, and splits any other gap to fit.
  for (size_t size = kSmallestMallocBlock; size <= kLargestCachedMallocBlock; size += kSizeStep) {
    for (int count = 0; count < kCachedPerMallocSize; ++count) {
      [[maybe_unused]] void* volatile block = std::malloc(size);
    }
  }
  FillGaps(std::malloc, kSmallestMallocBlock);
}

}  // namespace

void BindTemplateHeap(py::module_& module) {
  module.def("_prepare_heap_for_forks", PrepareHeapForForks);
}

}  // namespace pjrt_bridge::python
