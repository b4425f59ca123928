#include "runtime/launcher_support.h"

#include "base/fork_guard.h"
#include "base/lists.h"
#include "base/text.h"
#include "discovery/holders.h"
#include "job/rendezvous.h"
#include "runtime/client_plan.h"
#include "runtime/counts.h"

namespace pjrt_bridge::internal {
namespace {

StatusOr<std::optional<int>> OptionalCount(const std::string& what,
                                           const std::optional<std::string>& text) {
  if (!text) return std::nullopt;
  PJRT_BRIDGE_ASSIGN_OR_RETURN(int count, ParseDeviceCount(what, *text));
  return std::optional(count);
}

Status CheckNotHeldByCaller(const Host& host, const Accelerator& accelerator,
                            const Selection& selection) {
  std::vector<std::string> nodes = accelerator.ExclusiveNodes(host, selection.devices);
  if (nodes.empty()) return OkStatus();
  std::string refusal = StrCat("Cannot start ", selection.accelerator,
                               " workers: only one process can use a chip, and this one ");
  if (!InheritedPlugin() && LiveDeviceType() == Upper(selection.accelerator)) {
    return FailedPreconditionError(
        refusal + "has a client.",
        "Call pjrt_bridge.shutdown() first, and drop its devices, buffers and executables.");
  }
  for (const std::string& file : OwnOpenFiles(host)) {
    if (!Contains(nodes, file)) continue;
    return FailedPreconditionError(
        StrCat(refusal, "holds ", file, "."),
        "Restart this process or notebook, and use the device only inside the workers.");
  }
  return OkStatus();
}

}  // namespace

StatusOr<LaunchPlan> PrepareLaunch(const LaunchRequest& launch, const Placement& outer,
                                   const Host& host) {
  const AcceleratorRegistry& registry = AcceleratorRegistry::Global();
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Request request,
                               ParseRequest(launch.accelerator, launch.devices, registry, &host));
  PJRT_BRIDGE_ASSIGN_OR_RETURN(request.process_count,
                               OptionalCount("nprocs", launch.process_count));
  PJRT_BRIDGE_ASSIGN_OR_RETURN(request.devices_per_process,
                               OptionalCount("devices_per_process", launch.devices_per_process));
  std::optional<NumaMode> numa_binding;
  if (launch.numa_binding) {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(numa_binding, ParseNumaMode(*launch.numa_binding));
  }
  PJRT_BRIDGE_ASSIGN_OR_RETURN(
      LaunchPlan plan, PlanLaunch(request, launch.kind, numa_binding, outer, host, registry));
  if (plan.joins || launch.is_provisional) return plan;
  PJRT_BRIDGE_ASSIGN_OR_RETURN(const Accelerator* accelerator,
                               registry.Find(plan.selection.accelerator, host));
  PJRT_BRIDGE_RETURN_IF_ERROR(CheckNotHeldByCaller(host, *accelerator, plan.selection));
  PJRT_BRIDGE_RETURN_IF_ERROR(CheckNotHeld(host, *accelerator, plan.selection.devices));
  return plan;
}

std::optional<std::string> OpenDriver(const Host& host) {
  if (PluginClaimed()) return "a PJRT plugin";
  return OwnOpenDriverNode(host, AcceleratorRegistry::Global());
}

StatusOr<ProcessShare> OwnShare(const Host& host) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Placement placement, CurrentPlacement());
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Choice choice, Choose({}, host, AcceleratorRegistry::Global()));
  PJRT_BRIDGE_ASSIGN_OR_RETURN(OwnDevices own, SelectOwnDevices({}, choice, placement, host));
  size_t position = std::min<size_t>(CurrentDevicePosition(), own.indices.size() - 1);
  return ProcessShare{choice.accelerator->name(), own.indices, own.indices[position],
                      own.environment, own.warnings};
}

StatusOr<EnvironmentChanges> CurrentRendezvous(const Host& host) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Placement placement, CurrentPlacement());
  return SharedRendezvous(host, placement, "");
}

}  // namespace pjrt_bridge::internal
