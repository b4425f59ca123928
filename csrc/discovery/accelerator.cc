// What an accelerator does unless it says otherwise.
#include "pjrt_bridge/accelerator.h"

namespace pjrt_bridge {

Accelerator::~Accelerator() = default;

StatusOr<PluginSearch> Accelerator::plugin() const { return PluginSearch{}; }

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

StatusOr<ClientSetup> Accelerator::SetUpClient(const Host&, const ClientRequest&) const {
  return ClientSetup{};
}

Status Accelerator::ExplainClientFailure(const Status& failure) const { return failure; }

bool Accelerator::IsDriverNode(const std::string&) const { return false; }

std::vector<std::string> Accelerator::ExclusiveNodes(const Host&, const std::vector<int>&) const {
  return {};
}

std::vector<std::string> Accelerator::UnsafeImports(const Host&) const { return {}; }

}  // namespace pjrt_bridge
