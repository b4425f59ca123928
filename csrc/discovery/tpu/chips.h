#pragma once

#include "pjrt_bridge/accelerator.h"

namespace pjrt_bridge::internal {

// A "unit" is one PCI function: the least that a process can own. It is a whole chip, except on 7x.
struct TpuGeneration {
  const char* name;
  const char* device_id;
  const char* subsystem_id;  // Null if any will do.
  int devices_per_unit;
  int units_per_chip;
  bool planar;  // Its slices are two-dimensional, so a host count fixes their shape.
};

// libtpu numbers only the units whose nodes it can read, so a container's first is always 0.
struct TpuUnit {
  std::string node;
  std::string address;
  int position;  // Among all the host's units, in libtpu's order.
  int index;     // Among those that libtpu can see.
  // The same for its chip, which libtpu sees only if it sees the chip's first unit.
  std::optional<int> chip_index;
};

struct TpuInventory {
  const TpuGeneration* generation = nullptr;  // Null if there is no chip of a known one.
  std::vector<Chip> chips;
  int unit_count = 0;            // On the bus.
  std::vector<TpuUnit> listed;   // Those that libtpu can see, before the mask.
  std::vector<TpuUnit> visible;  // Usable, after the mask, in its order.
  Status problem;                // Why `visible` is empty or short.

  // The units behind visible device indices, each once, in order.
  std::vector<TpuUnit> UnitsOf(const std::vector<int>& devices) const;
};

// From the PCI bus and the device nodes, without libtpu.
TpuInventory FindTpus(const Host& host);

}  // namespace pjrt_bridge::internal
