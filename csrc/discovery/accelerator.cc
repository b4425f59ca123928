// What an accelerator does unless it says otherwise.
#include "pjrt_bridge/accelerator.h"

#include <set>

#include "base/lists.h"
#include "base/text.h"
#include "discovery/holders.h"
#include "pjrt_bridge/connector.h"

namespace pjrt_bridge {

Accelerator::~Accelerator() = default;

StatusOr<PluginSearch> Accelerator::plugin() const { return PluginSearch{}; }

StatusOr<PluginSearch> Accelerator::PluginOn(const Host&) const { return plugin(); }

Status Accelerator::CheckPlugin(const Host&, const std::string&) const { return OkStatus(); }

AcceleratorProfile Accelerator::Profile(const Host&) const { return {}; }

bool Accelerator::has_virtual_devices() const { return false; }

StatusOr<int> Accelerator::AutoDeviceCount(const Host&, const Availability& availability) const {
  return availability.device_count;
}

int Accelerator::DevicesPerProcess(const Host&) const { return 1; }

Status Accelerator::CheckSelection(const Host&, const Selection&) const { return OkStatus(); }

StatusOr<DeviceMap> Accelerator::MapDevices(const Host& host) const {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Availability found, Probe(host));
  int count = std::clamp(found.device_count, 0, kMaxDevices);
  bool one_each = int(found.chips.size()) == count;
  std::set<std::string> distinct;
  for (const Chip& chip : found.chips) distinct.insert(chip.address);
  DeviceMap map;
  for (int index : Iota(count)) {
    std::string address = one_each ? Lower(found.chips[index].address) : "";
    bool names_it = !address.empty() && distinct.size() == found.chips.size();
    map.visible.push_back({names_it ? address : StrCat("#", index), address});
  }
  map.unmasked = map.visible;
  return map;
}

std::vector<std::vector<int>> Accelerator::DeviceUsers(const Host& host, int device_count) const {
  std::vector<std::vector<int>> users(device_count);
  if (ExclusiveNodes(host, Iota(device_count)).empty()) return users;
  std::vector<internal::Holder> holders = internal::FindHolders(host, *this);
  for (int device : Iota(device_count)) {
    std::vector<std::string> nodes = ExclusiveNodes(host, {device});
    for (const internal::Holder& holder : holders) {
      if (Contains(nodes, holder.node)) users[device].push_back(holder.pid);
    }
  }
  return users;
}

std::optional<std::vector<std::vector<int>>> Accelerator::DeviceGroups(const Host&, int) const {
  return std::nullopt;
}

StatusOr<WorkerLayout> Accelerator::LayOutWorkers(const Host&, const Selection& selection) const {
  WorkerLayout layout;
  for (int process = 0; process < selection.process_count; ++process) {
    layout.workers.push_back({{}, selection.Share(process)});
  }
  return layout;
}

Status Accelerator::CheckDriverAgrees(const Host&, const Host&, const std::vector<int>&) const {
  return OkStatus();
}

TaskTraits Accelerator::UnderTasks(const Host&) const { return {}; }

StatusOr<ClientSetup> Accelerator::SetUpClient(const Host&, const ClientRequest&) const {
  return ClientSetup{};
}

Status Accelerator::ExplainClientFailure(const Status& failure) const { return failure; }

std::vector<std::string> Accelerator::DriverNodes() const { return {}; }

bool Accelerator::IsDriverNode(const std::string& path) const {
  return internal::MatchesAny(DriverNodes(), path);
}

std::vector<std::string> Accelerator::ExclusiveNodes(const Host&, const std::vector<int>&) const {
  return {};
}

std::vector<std::string> Accelerator::UnsafeImports(const Host&) const { return {}; }

}  // namespace pjrt_bridge
