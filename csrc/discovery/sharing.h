#pragma once

#include "pjrt_bridge/accelerator.h"

// What launches need in order to keep off each other's devices. `accelerator` is a launch's
// argument, so it may be "auto". Lists go by device index, and are empty for virtual devices.
namespace pjrt_bridge::internal {

// Names of under 60 bytes, each the same for the same hardware in every process of the host. A
// described host's names differ from the real host's, and from any other described host's.
PJRT_BRIDGE_API StatusOr<std::vector<std::string>> DeviceIdentities(const std::string& accelerator,
                                                                    const Host& host);

// The other processes that are computing on each device, in ascending order. 0 stands for any that
// this process cannot see. Finding nobody does not prove that a device is free.
PJRT_BRIDGE_API StatusOr<std::vector<std::vector<int>>> DeviceUsers(const std::string& accelerator,
                                                                    const Host& host);

// The sets of `size` devices that suit a launch. Nothing if any set does.
PJRT_BRIDGE_API StatusOr<std::optional<std::vector<std::vector<int>>>> DeviceGroups(
    const std::string& accelerator, const Host& host, int size);

// How many devices the smallest launch takes.
PJRT_BRIDGE_API StatusOr<int> FewestDevices(const std::string& accelerator, const Host& host);

}  // namespace pjrt_bridge::internal
