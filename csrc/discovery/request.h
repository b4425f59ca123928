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
  std::string warning = "";  // Set if detection passed over hardware that is present but unusable.
};

// `host` tells what a name means. By default it is this process's, read only if it is needed.
StatusOr<Request> ParseRequest(const std::string& accelerator, const std::string& devices,
                               const AcceleratorRegistry& registry, const Host* host = nullptr);

// The argument, else PJRT_DEVICE, else detection. A name needs no hardware.
StatusOr<Choice> Choose(const Request& request, const Host& host,
                        const AcceleratorRegistry& registry);

// Passes a Choice's warning through only once. Nothing if it is empty or repeats the last one.
std::optional<std::string> IfNews(const std::string& warning, const Host& host);

// Chooses an accelerator for these arguments, and gives IfNews() of its warning. Nothing on error.
PJRT_BRIDGE_API std::optional<std::string> DetectionWarning(const std::string& accelerator,
                                                            const std::string& devices,
                                                            const Host& host);

StatusOr<Selection> Select(const Request& request, const Choice& choice, const Host& host,
                           const AcceleratorRegistry& registry);

}  // namespace pjrt_bridge::internal
