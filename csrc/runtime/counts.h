#pragma once

#include "pjrt_bridge/accelerator.h"
#include "pjrt_bridge/replication.h"

// What the runtime tells the lock-free counting functions.
namespace pjrt_bridge::internal {

// The live client's device type, or nothing once it is gone.
void PublishDeviceType(const std::optional<std::string>& type);
std::optional<std::string> LiveDeviceType();

// CurrentPlacement(), read from a snapshot of the environment if no launch has been seen yet.
StatusOr<Placement> PlacementOn(const Host& host);

// Positions among the client's devices.
void PublishReplicationDevices(const std::vector<int>& positions);

// The calling replica's position among this process's devices.
int CurrentDevicePosition();

}  // namespace pjrt_bridge::internal
