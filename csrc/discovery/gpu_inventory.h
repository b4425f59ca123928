#pragma once

#include "pjrt_bridge/accelerator.h"

// What finding GPUs is like for every vendor.
namespace pjrt_bridge::internal {

// `Unit` is one vendor's description of a GPU. It has a `chip`.
template <typename Unit>
struct Inventory {
  std::vector<Chip> chips;   // Every GPU seen.
  std::vector<Unit> usable;  // Those that the vendor's runtime numbers, before any mask.
  Status problem;            // Why `usable` is empty or short.

  // Notes a GPU, which is usable unless it has an `obstacle`.
  void Add(Unit gpu, const Status& obstacle) {
    chips.push_back(gpu.chip);
    if (obstacle.ok()) {
      usable.push_back(std::move(gpu));
    } else if (problem.ok()) {
      problem = obstacle;
    }
  }
};

// Why this process cannot open `node`, with one of the two hints.
Status NodeProblem(const Host& host, const std::string& node, const std::string& if_absent,
                   const std::string& if_forbidden);

// The PCI devices of `vendor` whose class begins with one of `classes`, each called `kind`.
std::vector<Chip> ChipsOnBus(const Host& host, const std::string& vendor,
                             const std::vector<std::string>& classes, const std::string& kind);

// The problem of a host where the kernel's driver shows nothing, and the bus has `count` of `kind`.
Status WithoutDriver(size_t count, const std::string& kind, const std::string& hint);

// The problem of `masks` that leave `left` of `usable` GPUs, or that are not taken as they are
// written, for the reason `why_short`. OK if they leave all.
Status MaskProblem(size_t usable, size_t left, const std::string& masks,
                   const std::string& why_short,
                   const std::string& hint = "To use others, change or unset the mask.");

}  // namespace pjrt_bridge::internal
