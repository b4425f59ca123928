#pragma once

#include "discovery/gpu.h"
#include "discovery/gpu_inventory.h"

namespace pjrt_bridge::internal {

inline constexpr char kHierarchy[] = "ZE_FLAT_DEVICE_HIERARCHY";
inline constexpr char kBusOrder[] = "ZE_ENABLE_PCI_ID_DEVICE_ORDER";
inline constexpr char kSyclSelector[] = "ONEAPI_DEVICE_SELECTOR";

struct IntelGpu {
  Chip chip;
  std::string node;  // Such as "/dev/dri/renderD128".
  int tiles = 1;
  bool is_integrated = false;
  bool is_max = false;  // Of the Data Center GPU Max series, whose tiles are devices by default.
};

// `usable` is in the order of Intel's driver.
struct IntelInventory : Inventory<IntelGpu> {
  // Whether every GPU is the one inside a processor, which is there to drive a screen.
  bool only_integrated = false;
};

// From sysfs and the device nodes, none of which it opens.
IntelInventory FindIntelGpus(const Host& host);

// A card or a tile, whichever the hierarchy makes a device.
struct IntelDevice {
  int card;           // Its place among the usable GPUs.
  int tile;           // The first of those that it has.
  std::string entry;  // What ZE_AFFINITY_MASK must hold to leave just this device.
  int in_sycl = 0;    // Its index in the SYCL runtime, which the PJRT plugin goes by.
};

struct VisibleIntelGpus {
  std::vector<IntelDevice> devices;  // As torch numbers them.
  std::string masks;                 // Those in force, as assignments; empty if there is none.
  Status problem;                    // Why `devices` is empty or short.
  bool hidden_on_purpose = false;
  bool selector_narrows = false;  // Whether ONEAPI_DEVICE_SELECTOR hides any device.
};

// Applies ZE_AFFINITY_MASK as Intel's driver does, then ONEAPI_DEVICE_SELECTOR as the SYCL runtime
// does. Neither changes the order. As in torch, integrated graphics count only if nothing else
// does.
VisibleIntelGpus ApplyIntelMasks(const Host& host, const std::vector<IntelGpu>& gpus);

}  // namespace pjrt_bridge::internal
