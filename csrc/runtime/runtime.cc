#include <cstdio>
#include <mutex>

#include "base/files.h"
#include "base/fork_guard.h"
#include "base/lists.h"
#include "base/published.h"
#include "base/text.h"
#include "discovery/built_in.h"
#include "runtime/client_plan.h"
#include "runtime/counts.h"
#include "runtime/launcher_support.h"

namespace pjrt_bridge {
namespace {

using internal::DeviceRequest;

struct LiveClient {
  std::shared_ptr<Client> client;
  internal::ClientPlan plan;
  bool distributed;
  CallSite site;
};

struct Runtime {
  std::mutex mutex;  // Held, under a PluginClaim, while a client is made or replaced.
  std::shared_ptr<const LiveClient> live;
};

// Never destroyed: plugin threads may outlive static destructors.
Runtime& TheRuntime() {
  static auto* const runtime = new Runtime();
  return *runtime;
}

// The message and hint of the refusal, once a framework owns the devices.
Published<std::pair<std::string, std::string>> ceded;

// Runs `work` under the lock, which a forked child must never wait for.
template <typename Work>
auto Locked(Work work) -> decltype(work(TheRuntime())) {
  PJRT_BRIDGE_RETURN_IF_ERROR(internal::CheckNotForked());
  internal::PluginClaim claim;
  std::lock_guard lock(TheRuntime().mutex);
  return work(TheRuntime());
}

using Live = StatusOr<std::shared_ptr<const LiveClient>>;

// What the request asks for that the live client lacks, for a message. Empty if it serves.
std::string Difference(const LiveClient& live, const InitOptions& options,
                       const internal::Request& request) {
  const internal::ClientPlan& plan = live.plan;
  if (request.accelerator != nullptr && request.accelerator->name() != plan.accelerator->name()) {
    return StrCat("accelerator ", request.accelerator->name());
  }
  if (request.devices.kind != DeviceRequest::Kind::kAuto) {
    std::vector<int> devices =
        request.devices.is_explicit() ? request.devices.indices : Iota(plan.available);
    if (devices != plan.request.devices) return StrCat("devices [", Join(devices, ", "), "]");
  }
  if (!options.plugin.empty() && CanonicalPath(options.plugin) != live.client->plugin().path()) {
    return StrCat("plugin ", options.plugin);
  }
  if (!options.options.empty() && options.options != plan.request.options) return "other options";
  std::string cache_dir = internal::CacheDirectory(options.cache_dir);
  if (!cache_dir.empty() && cache_dir != plan.cache_dir) return StrCat("cache_dir ", cache_dir);
  return options.distributed && !live.distributed ? "distributed=True" : "";
}

Live MakeClient(const InitOptions& options, const internal::Request& request,
                const CallSite& site) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(internal::ClientPlan plan, internal::PlanClient(options, request));
  std::string type = Upper(internal::CanonicalName(plan.accelerator->name()));
  bool made_here = false;
  Live live = Locked([&](Runtime& runtime) -> Live {
    if (runtime.live != nullptr) return runtime.live;
    auto client = internal::OpenClient(plan);
    internal::NoteClientAttempt(client.status());
    if (!client.ok()) return client.status();
    made_here = true;
    runtime.live =
        std::make_shared<LiveClient>(LiveClient{*client, plan, options.distributed, site});
    internal::PublishDeviceType(type);
    return runtime.live;
  });
  if (!made_here) return live;
  if (auto news = internal::IfNews(plan.detection_warning, plan.host))
    plan.warnings.push_back(*news);
  for (const std::string& warning : plan.warnings) {
    if (options.on_warning) {
      options.on_warning(warning);
    } else {
      std::fprintf(stderr, "pjrt-bridge: %s\n", warning.c_str());
    }
  }
  return live;
}

StatusOr<std::vector<int>> PositionsOf(const std::vector<std::string>& names,
                                       const std::string& type, int device_count) {
  std::vector<int> positions;
  for (const std::string& name : names) {
    StatusOr<DeviceRequest> parsed = internal::ParseDevices(name);
    bool known = parsed.ok() && internal::CanMean(parsed->accelerator, Lower(type)) &&
                 parsed->indices.size() == 1 && parsed->indices[0] < device_count;
    if (!known || Contains(positions, parsed->indices[0])) {
      return InvalidArgumentError(
          StrCat("Cannot replicate over ", Quoted(name),
                 known ? " twice." : ": the client has no such device."),
          StrCat("Use each of ", type, ":0 to ", type, ":", device_count - 1, " at most once."));
    }
    positions.push_back(parsed->indices[0]);
  }
  return positions;
}

}  // namespace

StatusOr<std::shared_ptr<Client>> Initialize(const InitOptions& options, const CallSite& site) {
  if (auto* refusal = ceded.Get()) return FailedPreconditionError(refusal->first, refusal->second);
  PJRT_BRIDGE_ASSIGN_OR_RETURN(
      internal::Request request,
      internal::ParseRequest(options.accelerator, options.devices, AcceleratorRegistry::Global(),
                             options.host ? &*options.host : nullptr));
  PJRT_BRIDGE_ASSIGN_OR_RETURN(auto live,
                               Locked([](Runtime& runtime) -> Live { return runtime.live; }));
  if (live == nullptr) {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(live, MakeClient(options, request, site));
  }
  std::string difference = Difference(*live, options, request);
  if (difference.empty()) return live->client;
  return FailedPreconditionError(
      StrCat("Cannot initialise with ", difference, ": this process already has a ",
             live->plan.accelerator->name(), " client with devices [",
             Join(live->plan.request.devices, ", "), "], made at ", live->site.file, ":",
             live->site.line, "."),
      "Call init() before any other use of a device, or call shutdown() first.");
}

bool IsInitialized() { return !internal::InheritedPlugin() && internal::LiveDeviceType(); }

void Shutdown() {
  (void)Locked([](Runtime& runtime) {
    internal::PublishReplicationDevices({});
    internal::PublishDeviceType(std::nullopt);
    runtime.live.reset();  // Under the lock, so that the next client finds the devices free.
    return OkStatus();
  });
}

StatusOr<std::vector<Device>> Devices(const CallSite& site) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(std::shared_ptr<Client> client, Initialize({}, site));
  return client->devices();
}

StatusOr<Device> CurrentDevice(const CallSite& site) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(std::vector<Device> devices, Devices(site));
  size_t position = internal::CurrentDevicePosition();
  if (position < devices.size()) return devices[position];
  return FailedPreconditionError(
      StrCat("Replica ", position, " of this process has no device: its ", "client has ",
             devices.size(), "."),
      "In a worker, leave init()'s devices at \"auto\".");
}

Status SetReplicationDevices(const std::vector<std::string>& names, const CallSite& site) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Placement placement, CurrentPlacement());
  if (placement.launched()) {
    return FailedPreconditionError(
        StrCat("Cannot set the replication devices: they are those of the job that ",
               placement.source, " launched."),
        "Choose the devices when launching.");
  }
  if (!names.empty()) PJRT_BRIDGE_RETURN_IF_ERROR(Initialize({}, site).status());
  return Locked([&](Runtime& runtime) -> Status {
    int device_count = runtime.live == nullptr ? 0 : runtime.live->client->devices().size();
    PJRT_BRIDGE_ASSIGN_OR_RETURN(
        std::vector<int> positions,
        PositionsOf(names, internal::LiveDeviceType().value_or(""), device_count));
    internal::PublishReplicationDevices(positions);
    return OkStatus();
  });
}

Status internal::CedeDevices(const std::string& owner, const std::string& hint) {
  if (IsInitialized()) {
    return FailedPreconditionError(StrCat("Cannot hand the devices to ", owner,
                                          ": this process already has a client of ours."),
                                   hint);
  }
  ceded.Set(
      {StrCat(owner, " owns this worker's device, so pjrt-bridge makes no client here."), hint});
  return OkStatus();
}

}  // namespace pjrt_bridge
