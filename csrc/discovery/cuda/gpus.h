#pragma once

#include "pjrt_bridge/accelerator.h"

namespace pjrt_bridge::internal {

inline constexpr char kCudaMask[] = "CUDA_VISIBLE_DEVICES";

struct Gpu {
  Chip chip;
  std::string uuid;                    // Empty if unknown.
  std::vector<std::string> mig_uuids;  // Its MIG instances.
};

struct GpuInventory {
  std::vector<Chip> chips;  // Every GPU seen.
  std::vector<Gpu> usable;  // Those that CUDA numbers, before the mask.
  Status problem;           // Why `usable` is empty or short.
};

// From procfs and the device nodes, and from NVML where those cannot tell. Never calls cuInit.
GpuInventory FindGpus(const Host& host);

// Nothing if NVML is absent or fails. A described host has only the NVML under its own root.
std::optional<std::vector<Gpu>> QueryNvml(const Host& host);

struct VisibleGpus {
  std::vector<std::string> entries;  // One per visible device, as a mask would name it.
  std::string why_short;             // Set if the driver would not take the mask as it is written.
};

// Reads `mask` as the driver does.
VisibleGpus ApplyCudaMask(const std::optional<std::string>& mask, const std::vector<Gpu>& gpus);

}  // namespace pjrt_bridge::internal
