// What an accelerator does unless it says otherwise.
#include "pjrt_bridge/accelerator.h"

#include "discovery/holders.h"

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
