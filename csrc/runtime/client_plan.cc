#include "runtime/client_plan.h"

#include "base/lists.h"
#include "base/text.h"
#include "base/typed_path.h"
#include "discovery/holders.h"
#include "discovery/plugin_search.h"
#include "discovery/variables.h"
#include "job/outer_launcher.h"
#include "job/plan.h"
#include "runtime/counts.h"
#include "runtime/exchange_support.h"

namespace pjrt_bridge::internal {
namespace {

// Hardware that was only detected gives way to the CPU when its plugin is not installed.
StatusOr<std::string> FindPluginOrFallBack(Choice& choice, ClientPlan& plan) {
  StatusOr<std::string> found = FindPlugin(*choice.accelerator, plan.host);
  const Accelerator* cpu = *AcceleratorRegistry::Global().Find("cpu");
  if (found.ok() || !choice.detected || choice.accelerator == cpu ||
      PluginIsNamed(*choice.accelerator, plan.host)) {
    return found;
  }
  plan.warnings.push_back(StrCat("This host has ", choice.accelerator->name(),
                                 " devices, but their PJRT plugin is not installed, so the client ",
                                 "uses the CPU. ", found.status().hint()));
  choice = {cpu, true, ""};
  return FindPlugin(*cpu, plan.host);
}

Status PlanStore(const InitOptions& options, const Placement& placement, ClientPlan& plan) {
  if (!options.distributed) {
    if (options.store == nullptr) return OkStatus();
    return InvalidArgumentError("A store was given for a client that is not distributed.",
                                "Pass distributed=True as well.");
  }
  plan.request.process_index = placement.process_index;
  plan.request.process_count = placement.process_count;
  std::shared_ptr<KeyValueStore> store = options.store;
  if (store == nullptr && placement.process_count == 1) return OkStatus();
  if (store == nullptr) {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(store, OwnStore("distributed=True", placement, plan.host));
  }
  plan.store = std::make_shared<ClientStore>(store, placement, plan.host);
  return OkStatus();
}

}  // namespace

StatusOr<OwnDevices> SelectOwnDevices(Request request, const Choice& choice,
                                      const Placement& placement, const Host& host) {
  const AcceleratorRegistry& registry = AcceleratorRegistry::Global();
  bool shares_host = placement.launched() && !OwnsHost(placement);
  // Only our launcher divides virtual devices among processes. Under another, each makes its own.
  bool makes_own = choice.accelerator->has_virtual_devices() && !IsOurs(placement);
  if (request.devices.kind != DeviceRequest::Kind::kAuto || !shares_host || makes_own) {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(Selection selection, Select(request, choice, host, registry));
    PJRT_BRIDGE_RETURN_IF_ERROR(
        choice.accelerator->CheckDriverAgrees(host, host, selection.devices));
    return OwnDevices{selection.devices, {}};
  }
  PJRT_BRIDGE_ASSIGN_OR_RETURN(LaunchPlan plan,
                               PlanShare(request, choice, placement, host, registry));
  EnvironmentChanges environment = std::move(plan.worker_environments[0]);
  PJRT_BRIDGE_ASSIGN_OR_RETURN(DeviceRequest share, ParseDevices(*environment[kWorkerShare] + ","));
  PJRT_BRIDGE_RETURN_IF_ERROR(choice.accelerator->CheckDriverAgrees(host, host, share.indices));
  environment.erase(kWorkerShare);
  plan.shared_environment.erase(kDetectedDevice);
  environment.merge(plan.shared_environment);
  // The plan's import_environment holds a narrower GPU mask, which is not applied: another library
  // may have read the present mask already, and these devices have the same indices under both.
  return OwnDevices{share.indices, environment, plan.warnings};
}

std::string CacheDirectory(const std::string& typed) {
  return Trim(typed).empty() ? "" : TypedPath(typed);
}

StatusOr<ClientPlan> PlanClient(const InitOptions& options, const Request& request) {
  ClientPlan plan{options.host ? *options.host : Host::Current()};
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Placement placement, PlacementOn(plan.host));
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Choice choice,
                               Choose(request, plan.host, AcceleratorRegistry::Global()));
  plan.detection_warning = choice.warning;
  StatusOr<std::string> plugin =
      options.plugin.empty() ? FindPluginOrFallBack(choice, plan) : options.plugin;
  // Missing hardware is the better explanation, so it comes before a missing plugin.
  PJRT_BRIDGE_ASSIGN_OR_RETURN(OwnDevices own,
                               SelectOwnDevices(request, choice, placement, plan.host));
  PJRT_BRIDGE_ASSIGN_OR_RETURN(plan.request.plugin, std::move(plugin));

  plan.warnings.insert(plan.warnings.end(), own.warnings.begin(), own.warnings.end());
  plan.accelerator = choice.accelerator;
  plan.request.devices = own.indices;
  plan.request.options = options.options;
  plan.exact = request.devices.is_explicit() || (placement.launched() && !OwnsHost(placement));
  plan.host = plan.host.With(own.environment);
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Availability availability, plan.accelerator->Probe(plan.host));
  plan.available = availability.device_count;
  plan.counted = !plan.accelerator->has_virtual_devices() && !availability.count_is_assumed;
  PJRT_BRIDGE_RETURN_IF_ERROR(PlanStore(options, placement, plan));
  // In a launch the launcher has made this check, and by now our own peers may hold the nodes.
  if (!placement.launched()) {
    PJRT_BRIDGE_RETURN_IF_ERROR(CheckNotHeld(plan.host, *plan.accelerator, own.indices));
  }
  PJRT_BRIDGE_ASSIGN_OR_RETURN(plan.setup, plan.accelerator->SetUpClient(plan.host, plan.request));
  plan.setup.environment.merge(own.environment);
  for (const auto& [name, value] : options.options) plan.setup.options[name] = value;
  plan.cache_dir = CacheDirectory(options.cache_dir);
  if (plan.cache_dir.empty()) {
    plan.cache_dir = CacheDirectory(plan.host.Variable("PJRT_BRIDGE_CACHE_DIR").value_or(""));
  }
  return plan;
}

}  // namespace pjrt_bridge::internal
