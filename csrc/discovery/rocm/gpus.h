#pragma once

#include "discovery/gpu.h"
#include "discovery/gpu_inventory.h"

namespace pjrt_bridge::internal {

inline constexpr char kRocrMask[] = "ROCR_VISIBLE_DEVICES";
inline constexpr char kComputeNode[] = "/dev/kfd";

struct AmdGpu {
  Chip chip;
  std::string uuid;  // Such as "GPU-00a1b2c3d4e5f607"; empty if it has none.
  std::string node;  // Such as "/dev/dri/renderD128". Each partition of a card has its own.
  std::string id;    // The kernel driver's number for it.
};

struct AmdInventory : Inventory<AmdGpu> {
  // Whether every GPU is the small one inside a Ryzen processor, which is there to drive a screen.
  bool only_integrated = false;
};

// From the kernel driver's topology in sysfs and the device nodes, none of which it opens.
AmdInventory FindAmdGpus(const Host& host);

// The pids that have a queue on each GPU, by its `id`.
std::map<std::string, std::vector<int>> FindAmdUsers(const Host& host);

struct VisibleAmdGpus {
  std::vector<int> positions;  // Of each visible device, among the usable GPUs.
  std::vector<int> in_rocr;    // The same, among those that ROCR_VISIBLE_DEVICES leaves.
  std::string masks;           // Those in force, as assignments; empty if there is none.
  std::string why_short;       // Set if a mask is not taken as it is written.
  bool hidden_on_purpose = false;
};

// Applies ROCR_VISIBLE_DEVICES as the HSA runtime does, then HIP_VISIBLE_DEVICES, or else
// CUDA_VISIBLE_DEVICES, to what is left, as HIP does.
VisibleAmdGpus ApplyRocmMasks(const Host& host, const std::vector<AmdGpu>& gpus);

}  // namespace pjrt_bridge::internal
