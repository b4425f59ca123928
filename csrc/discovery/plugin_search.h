#pragma once

#include "pjrt_bridge/accelerator.h"

namespace pjrt_bridge::internal {

// Such as "PJRT_BRIDGE_CUDA_PLUGIN".
std::string PluginVariable(const Accelerator& accelerator);

// Whether the user chose the plugin's file through a variable.
bool PluginIsNamed(const Accelerator& accelerator, const Host& host);

// The plugin's file, found without loading it. NotFound says where it looked and what to install.
StatusOr<std::string> FindPlugin(const Accelerator& accelerator, const Host& host);

}  // namespace pjrt_bridge::internal
