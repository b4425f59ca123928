#pragma once

#include "pjrt_bridge/accelerator.h"

namespace pjrt_bridge::internal {

inline constexpr char kTpuMask[] = "TPU_VISIBLE_CHIPS";

// A "unit" is one PCI function: the least that a process can own. It is a whole chip, except on 7x.
struct TpuGeneration {
  const char* name;
  const char* device_id;
  const char* subsystem_id;  // Null if any will do.
  int devices_per_unit;
  int units_per_chip;
  bool planar;  // Its slices are two-dimensional, so a host count fixes their shape.
};

struct TpuUnit {
  int index;  // As the mask counts it.
  std::string node;
};

struct TpuInventory {
  const TpuGeneration* generation = nullptr;  // Null if there is no chip.
  std::vector<Chip> chips;
  int unit_count = 0;            // Before the mask.
  std::vector<TpuUnit> visible;  // Usable, after the mask, in its order.
  Status problem;                // Why `visible` is empty or short.

  // The units behind visible device indices, each once, in order.
  std::vector<TpuUnit> UnitsOf(const std::vector<int>& devices) const;
};

// From the PCI bus and the device nodes, without libtpu.
TpuInventory FindTpus(const Host& host);

}  // namespace pjrt_bridge::internal
