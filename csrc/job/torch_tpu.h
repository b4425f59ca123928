#pragma once

#include "job/plan.h"

// What a launch's plan needs where TorchTPU is installed.
namespace pjrt_bridge::internal {

// Keeps `import torch` from loading libtpu in a launch on other hardware.
EnvironmentChanges WithoutTorchTpu(const Choice& choice, const Host& host);

// TorchTPU takes a process's place in its slice from RANK. If the plan's ranks would give it wrong
// places, this withholds its variables, so that it fails at once, and adds a warning.
void CheckRanksForTorchTpu(const Host& host, LaunchPlan& plan);

}  // namespace pjrt_bridge::internal
