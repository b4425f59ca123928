#pragma once

#include "job/outer_launcher.h"

namespace pjrt_bridge::internal {

// Reads how --gpus-per-task or --gpu-bind bound a task that sees `visible` GPUs.
GpuBinding SlurmGpuBinding(const Host& host, const Placement& step, int visible);

}  // namespace pjrt_bridge::internal
