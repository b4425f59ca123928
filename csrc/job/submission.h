#pragma once

#include "pjrt_bridge/host.h"

namespace pjrt_bridge::internal {

// `sbatch`, `srun` and `qsub -V` pass on their own environment, with the variables of any launcher
// that they ran under. This is the environment with which Slurm or PBS started this process or an
// ancestor: a launcher whose variables are there already is outside the job.
// Nothing if there is no such process, or it cannot be seen, as from inside a container.
std::optional<Host> AsScheduled(const Host& host);

}  // namespace pjrt_bridge::internal
