#pragma once

#include "discovery/tpu/chips.h"

// TorchTPU is a device backend of torch's. `import torch` imports it, which loads libtpu. When it
// makes its client it replaces libtpu's variables with values that it derives from its own.
namespace pjrt_bridge::internal {

// Unless this is 1 or unset, importing torch imports no device backend.
inline constexpr char kTorchAutoload[] = "TORCH_DEVICE_BACKEND_AUTOLOAD";
inline constexpr char kTorchTpuAddresses[] = "TORCH_TPU_SLICEBUILDER_ADDRESSES";

// Nothing if it is not installed.
std::optional<std::string> TorchTpuVersion(const Host& host);

// Whether it is the only device backend that torch would import.
bool IsOnlyTorchBackend(const Host& host);

// Whether it gives a host's processes MegaScale ports from 8080 up, whatever the variables say.
bool TorchTpuIgnoresMegascalePort(const Host& host);

// The Python packages whose import would load libtpu through it.
std::vector<std::string> TorchTpuImports(const Host& host);

// Its names for a mesh in which each process has one device.
EnvironmentChanges TorchTpuMesh(const std::optional<std::string>& process_bounds,
                                const std::optional<std::string>& addresses);

// Adds its version, and torch's names for the device if it can use this host's chips.
void ProfileTorchTpu(const Host& host, const TpuInventory& tpus, AcceleratorProfile& profile);

}  // namespace pjrt_bridge::internal
