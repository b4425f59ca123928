#pragma once

#include <string>
#include <vector>

#include "pjrt_bridge/placement.h"

// Counting replicas. Nothing here needs a client or takes a lock, so it is safe in any thread,
// before or after any fork. Inconsistent launcher variables give InvalidArgument.
namespace pjrt_bridge {

// Read afresh until a launch is seen, and fixed from then on.
PJRT_BRIDGE_API StatusOr<Placement> CurrentPlacement();

// The number of replication devices, or 1 if there are none.
PJRT_BRIDGE_API StatusOr<int> WorldSize();
// In a launch, the job's replicas. Otherwise those of SetReplicationDevices, at first none.
PJRT_BRIDGE_API StatusOr<int> ReplicationDeviceCount();
// Their names, such as "TPU:3".
PJRT_BRIDGE_API StatusOr<std::vector<std::string>> ReplicationDevices();

// Of the calling replica: 0, 0 and true outside a launch.
PJRT_BRIDGE_API StatusOr<int> GlobalOrdinal();
PJRT_BRIDGE_API StatusOr<int> LocalOrdinal();
PJRT_BRIDGE_API StatusOr<bool> IsMaster();

PJRT_BRIDGE_API StatusOr<int> ProcessIndex();
PJRT_BRIDGE_API StatusOr<int> ProcessCount();
PJRT_BRIDGE_API StatusOr<int> LocalProcessCount();
PJRT_BRIDGE_API StatusOr<int> HostIndex();

// Such as "CUDA": the live client's, else that of the accelerator that would be selected.
PJRT_BRIDGE_API StatusOr<std::string> DeviceType();

// In a process that owns several devices, makes the calling thread the replica of the one at
// `index`. A thread starts as replica 0.
PJRT_BRIDGE_API Status BindThreadToReplica(int index);

}  // namespace pjrt_bridge
