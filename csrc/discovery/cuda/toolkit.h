#pragma once

#include "discovery/cuda/gpus.h"

// The plugin and NVIDIA's libraries come in a build for each major version of CUDA. These files
// decide which build suits the host, and say what to install when a part of it is missing.
namespace pjrt_bridge::internal {

// Both builds, with the one that suits the driver, the GPUs and the installed torch first.
PluginSearch CudaPluginSearch(const Host& host, const GpuInventory& gpus);

// Why the host's driver or GPUs cannot run `plugin`, as far as files tell.
Status ForecastToolkit(const Host& host, const GpuInventory& gpus, const std::string& plugin);

// Loads the libraries that pip installed for `plugin`, and adds to `traits` what the compiler will
// lack. FailedPrecondition if libcuda is too old for it.
Status LoadToolkit(const Host& host, const std::string& plugin, CompilerTraits& traits);

// `failure` with its cause if one of the driver's libraries is missing; else nothing.
std::optional<Status> BlameMissingDriverLibrary(const Status& failure);

// Adds the driver, the extra that fits torch, and a clash between the two builds.
void ProfileToolkit(const Host& host, const GpuInventory& gpus, AcceleratorProfile& profile);

}  // namespace pjrt_bridge::internal
