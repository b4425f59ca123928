#pragma once

#include "discovery/cuda/gpus.h"

// Questions for NVIDIA's driver. None of them wakes it.
namespace pjrt_bridge::internal {

// The kernel module's version, such as "580.65.06"; empty if the host does not show it.
std::string DriverRelease(const Host& host, const GpuInventory& gpus);

// The newest CUDA major version that libcuda runs, which a forward-compatibility package can raise
// above the kernel module's. Nothing if there is no libcuda. Loads it, so only for making a client.
std::optional<int> NewestCudaOfLibrary();

// The bus addresses of the GPUs that this process's driver took, in its order. Nothing while it is
// asleep.
std::optional<std::vector<std::string>> AddressesInDriver();

}  // namespace pjrt_bridge::internal
