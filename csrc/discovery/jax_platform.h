#pragma once

#include "pjrt_bridge/accelerator.h"

namespace pjrt_bridge::internal {

// Adds the variables that make JAX compute on `accelerator` or fail, where it would fall back to
// the CPU. Adds none if JAX_PLATFORMS is set already: a user may be keeping JAX off the devices of
// another framework's job.
void KeepJaxOn(const Accelerator& accelerator, const Host& host, EnvironmentChanges& environment);

}  // namespace pjrt_bridge::internal
