#pragma once

#include "pjrt_bridge/accelerator.h"

namespace pjrt_bridge::internal {

// Such as "PJRT_BRIDGE_CUDA_PLUGIN".
std::string PluginVariable(const Accelerator& accelerator);

// Whether the user chose the plugin's file through a variable.
bool PluginIsNamed(const Accelerator& accelerator, const Host& host);

// The first file at `path` under the host's plugin roots.
std::optional<std::string> FindUnderRoots(const Host& host, const std::string& path);

// Whether pip has installed the package under one of them.
bool IsInstalled(const Host& host, const std::string& package);

// The version of `runtime`, such as "cuda" or "hip", that the installed torch is built for; empty
// if none.
std::string TorchBuiltFor(const Host& host, const std::string& runtime);

// The plugin's file, found without loading it. NotFound says where it looked and what to install.
StatusOr<std::string> FindPlugin(const Accelerator& accelerator, const Host& host);

}  // namespace pjrt_bridge::internal
