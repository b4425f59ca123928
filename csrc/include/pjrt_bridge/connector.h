#pragma once

#include <string>

#include "pjrt_bridge/accelerator.h"

namespace pjrt_bridge {

// The most devices that one host may be asked for.
inline constexpr int kMaxDevices = 1024;

// Compares a request with the host. Needs the hardware, but no plugin.
//
// `accelerator` is a name or "auto", which means PJRT_DEVICE, else detection.
// `devices` is "auto", "all" or "-1", a count ("4"), or indices ("2,0", "1,", "[1]", "cuda:1").
// Returns InvalidArgument for a malformed or contradictory request and NotFound if the host
// cannot serve it. The hint says what would work.
PJRT_BRIDGE_API StatusOr<Selection> Resolve(
    const std::string& accelerator = "auto", const std::string& devices = "auto",
    const Host& host = Host::Current(),
    const AcceleratorRegistry& registry = AcceleratorRegistry::Global());

}  // namespace pjrt_bridge
