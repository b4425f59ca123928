#include "base/fork_guard.h"
#include "base/lists.h"
#include "base/published.h"
#include "base/text.h"
#include "discovery/built_in.h"
#include "job/exchange/rank_claim.h"
#include "job/outer_launcher.h"
#include "runtime/counts.h"
#include "runtime/launcher_support.h"

namespace pjrt_bridge {
namespace {

// Null until a launch is seen. Placements are never freed, since a reader may hold one.
std::atomic<const Placement*> fixed_placement{nullptr};
Published<std::string> live_device_type;
Published<std::vector<int>> chosen_devices;
// By replica of this process: 0, or 1 more than the ordinal that a framework assigned.
std::atomic<int> adopted_ordinals[kMaxDevices];
thread_local int replica_index = 0;

const Placement* NoLaunch() {
  static const auto* const placement = new Placement();
  return placement;
}

StatusOr<const Placement*> DetectAndFix(const Host& host) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Placement detected, DetectPlacement(host));
  if (!detected.launched()) return NoLaunch();
  const Placement* first = nullptr;
  auto placement = std::make_unique<Placement>(std::move(detected));
  return fixed_placement.compare_exchange_strong(first, placement.get()) ? placement.release()
                                                                         : first;
}

// Applies `read` to the process's placement.
template <typename Read>
auto FromPlacement(Read read) -> StatusOr<decltype(read(Placement()))> {
  if (const Placement* fixed = fixed_placement) return read(*fixed);
  if (!internal::EnvironmentMayHoldLaunch()) return read(*NoLaunch());
  PJRT_BRIDGE_ASSIGN_OR_RETURN(const Placement* placement, DetectAndFix(Host::Current({})));
  return read(*placement);
}

int ReplicaCount(const Placement& placement) {
  if (&placement != NoLaunch()) return placement.process_count * placement.devices_per_process;
  const std::vector<int>* chosen = chosen_devices.Get();
  return chosen == nullptr ? 0 : chosen->size();
}

int Ordinal(const Placement& placement) {
  if (int adopted = adopted_ordinals[replica_index]) return adopted - 1;
  return placement.process_index * placement.devices_per_process + replica_index;
}

}  // namespace

StatusOr<Placement> CurrentPlacement() {
  return FromPlacement([](const Placement& placement) { return placement; });
}

StatusOr<int> WorldSize() {
  return FromPlacement(
      [](const Placement& placement) { return std::max(ReplicaCount(placement), 1); });
}

StatusOr<int> ReplicationDeviceCount() { return FromPlacement(ReplicaCount); }

StatusOr<std::vector<std::string>> ReplicationDevices() {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(std::vector<int> ordinals,
                               FromPlacement([](const Placement& placement) {
                                 if (placement.launched()) return Iota(ReplicaCount(placement));
                                 const std::vector<int>* chosen = chosen_devices.Get();
                                 return chosen == nullptr ? std::vector<int>() : *chosen;
                               }));
  std::vector<std::string> names;
  if (ordinals.empty()) return names;
  PJRT_BRIDGE_ASSIGN_OR_RETURN(std::string type, DeviceType());
  for (int ordinal : ordinals) names.push_back(StrCat(type, ":", ordinal));
  return names;
}

StatusOr<int> GlobalOrdinal() { return FromPlacement(Ordinal); }

StatusOr<int> LocalOrdinal() {
  return FromPlacement([](const Placement& placement) {
    return placement.local_process_index * placement.devices_per_process + replica_index;
  });
}

StatusOr<bool> IsMaster() {
  return FromPlacement([](const Placement& placement) { return Ordinal(placement) == 0; });
}

StatusOr<int> ProcessIndex() {
  return FromPlacement([](const Placement& placement) { return placement.process_index; });
}

StatusOr<int> ProcessCount() {
  return FromPlacement([](const Placement& placement) { return placement.process_count; });
}

StatusOr<int> LocalProcessCount() {
  return FromPlacement([](const Placement& placement) { return placement.local_process_count; });
}

StatusOr<int> HostIndex() {
  return FromPlacement([](const Placement& placement) { return placement.host_index; });
}

StatusOr<std::string> DeviceType() {
  if (std::optional<std::string> live = internal::LiveDeviceType()) return *live;
  PJRT_BRIDGE_ASSIGN_OR_RETURN(
      internal::Choice choice,
      internal::Choose({}, Host::Current({}), AcceleratorRegistry::Global()));
  return Upper(internal::CanonicalName(choice.accelerator->name()));
}

Status BindThreadToReplica(int index) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Placement placement, CurrentPlacement());
  if (index < 0 || index >= placement.devices_per_process) {
    return InvalidArgumentError(StrCat("Cannot bind a thread to replica ", index,
                                       ": this process runs ", placement.devices_per_process, "."));
  }
  replica_index = index;
  return OkStatus();
}

namespace internal {

StatusOr<Placement> PlacementOn(const Host& host) {
  if (const Placement* fixed = fixed_placement) return *fixed;
  PJRT_BRIDGE_ASSIGN_OR_RETURN(const Placement* placement, DetectAndFix(host));
  return *placement;
}

void PublishDeviceType(const std::optional<std::string>& type) {
  if (type) {
    live_device_type.Set(*type);
  } else {
    live_device_type.Clear();
  }
}

std::optional<std::string> LiveDeviceType() {
  const std::string* type = live_device_type.Get();
  return type == nullptr ? std::nullopt : std::optional(*type);
}

void PublishReplicationDevices(const std::vector<int>& positions) { chosen_devices.Set(positions); }

int CurrentDevicePosition() {
  const std::vector<int>* chosen = chosen_devices.Get();
  return fixed_placement != nullptr || chosen == nullptr || chosen->empty() ? replica_index
                                                                            : chosen->front();
}

Status EnterWorker() {
  ResetLoaderPid();
  fixed_placement = nullptr;
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Placement placement, CurrentPlacement());
  LockRank(placement);
  return OkStatus();
}

Status SetDevicesPerProcess(int count) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Placement placement, CurrentPlacement());
  if (!placement.launched() || count == placement.devices_per_process) return OkStatus();
  PJRT_BRIDGE_ASSIGN_OR_RETURN(placement.devices_per_process,
                               ParseDeviceCount("devices_per_process", StrCat(count)));
  fixed_placement = new Placement(std::move(placement));
  return OkStatus();
}

Status AdoptOrdinal(int ordinal) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(int world_size, WorldSize());
  if (ordinal < 0 || ordinal >= world_size) {
    return FailedPreconditionError(StrCat("The framework calls this replica ", ordinal,
                                          ", but the launch has ", world_size, "."));
  }
  adopted_ordinals[replica_index] = ordinal + 1;
  return OkStatus();
}

}  // namespace internal
}  // namespace pjrt_bridge
