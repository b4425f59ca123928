#pragma once

#include "discovery/device_request.h"
#include "pjrt_bridge/connector.h"

// The connector's steps, for callers that need more than Resolve().
namespace pjrt_bridge::internal {

// What the caller's arguments say, before any look at the host.
struct Request {
  const Accelerator* accelerator = nullptr;  // Null if neither argument names one.
  DeviceRequest devices;
  std::optional<int> process_count;
  std::optional<int> devices_per_process;
};

struct Choice {
  const Accelerator* accelerator;
  bool detected;       // Nobody asked for it by name.
  std::string origin;  // For messages: empty, or where a name other than an argument came from.
};

StatusOr<Request> ParseRequest(const std::string& accelerator, const std::string& devices,
                               const AcceleratorRegistry& registry);

// The argument, else PJRT_DEVICE, else detection. A name needs no hardware.
StatusOr<Choice> Choose(const Request& request, const Host& host,
                        const AcceleratorRegistry& registry);

StatusOr<Selection> Select(const Request& request, const Choice& choice, const Host& host,
                           const AcceleratorRegistry& registry);

}  // namespace pjrt_bridge::internal
