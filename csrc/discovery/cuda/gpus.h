#pragma once

#include "discovery/gpu.h"
#include "discovery/gpu_inventory.h"

namespace pjrt_bridge::internal {

struct Gpu {
  Chip chip;
  std::string uuid;                    // Empty if unknown.
  std::vector<std::string> mig_uuids;  // Its MIG instances.

  // Its name in a DeviceMap. The address comes first, since procfs may withhold the UUID.
  std::string name() const { return chip.address.empty() ? uuid : chip.address; }
};

struct GpuInventory : Inventory<Gpu> {
  std::string release;  // The driver's version, if NVML was asked.
};

// From procfs and the device nodes, and from NVML where those cannot tell. Never calls cuInit.
GpuInventory FindGpus(const Host& host);

// Empty if NVML is absent or fails. A described host has only the NVML under its own root.
GpuInventory QueryNvml(const Host& host);

// The pids that have a compute context on each GPU and MIG instance, by its name in a DeviceMap.
std::map<std::string, std::vector<int>> QueryNvmlUsers(const Host& host);

struct VisibleGpus {
  std::vector<std::string> entries;  // One per visible device, as a mask would name it.
  std::string why_short;             // Set if the driver would not take the mask as it is written.
  std::vector<int> positions = {};   // Each one's place among the GPUs; empty for a MIG instance.
};

// Reads `mask` as the driver does.
VisibleGpus ApplyCudaMask(const std::optional<std::string>& mask, const std::vector<Gpu>& gpus);

}  // namespace pjrt_bridge::internal
