#pragma once

#include "pjrt_bridge/accelerator.h"

// Which CPUs are near a worker's devices, by torchrun's rules, from sysfs alone.
namespace pjrt_bridge::internal {

enum class NumaMode { kNode, kSocket, kExclusive, kCoreComplex };

// Ignores letter case and surrounding space, and takes "_" or a space for "-".
StatusOr<NumaMode> ParseNumaMode(const std::string& text);

struct NumaBinding {
  std::vector<std::vector<int>> worker_cpus;  // Ascending, and within the caller's affinity.
  std::vector<std::string> warnings;
};

// If the host does not say what is near the devices, binds nobody and warns. FailedPrecondition if
// it does, and the caller may use too few of those CPUs.
StatusOr<NumaBinding> PlanNumaBinding(NumaMode mode, const Accelerator& accelerator,
                                      const Selection& selection, const Host& host);

// The CPUs of the worker that has least, if each CPU is split among the workers that have it.
// INT_MAX if there is no worker.
int LeastCpuShare(const std::vector<std::vector<int>>& worker_cpus);

}  // namespace pjrt_bridge::internal
