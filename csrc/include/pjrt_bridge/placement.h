#pragma once

#include <string>

#include "pjrt_bridge/host.h"
#include "pjrt_bridge/status.h"

namespace pjrt_bridge {

// A process's place in its job. Every field comes from one launcher.
struct Placement {
  // "none", or the launcher's name, such as "pjrt-bridge", "torchrun", "slurm", "mpi" or "env".
  std::string source = "none";
  int process_index = 0;
  int process_count = 1;
  int local_process_index = 0;
  int local_process_count = 1;
  int host_index = 0;
  int host_count = 1;
  int devices_per_process = 1;

  bool launched() const { return source != "none"; }
};

// Reads the variables of the innermost launcher. Returns InvalidArgument, naming the variable,
// if they are inconsistent. CurrentPlacement() in replication.h is the process's fixed answer.
PJRT_BRIDGE_API StatusOr<Placement> DetectPlacement(const Host& host);

}  // namespace pjrt_bridge
