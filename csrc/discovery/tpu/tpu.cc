#include "base/text.h"
#include "discovery/built_in.h"
#include "discovery/tpu/mesh.h"

namespace pjrt_bridge::internal {
namespace {

bool UsesWholeHost(const TpuInventory& tpus, const std::vector<int>& devices) {
  return int(tpus.UnitsOf(devices).size()) == tpus.unit_count;
}

class Tpu : public Accelerator {
 public:
  std::string name() const override { return "tpu"; }

  StatusOr<Availability> Probe(const Host& host) const override {
    TpuInventory tpus = FindTpus(host);
    Availability availability;
    availability.chips = tpus.chips;
    if (tpus.generation != nullptr) {
      availability.device_count = tpus.visible.size() * tpus.generation->devices_per_unit;
    }
    if (!tpus.problem.ok()) availability.problem = tpus.problem.message();
    if (!tpus.problem.hint().empty()) availability.hint = tpus.problem.hint();
    return availability;
  }

  StatusOr<PluginSearch> plugin() const override {
    return PluginSearch{
        {"TPU_LIBRARY_PATH"}, {"libtpu/libtpu.so"}, "pip install \"pjrt-bridge[tpu]\""};
  }

  int DevicesPerProcess(const Host& host) const override {
    const TpuGeneration* generation = FindTpus(host).generation;
    return generation == nullptr ? 1 : generation->devices_per_unit;
  }

  Status CheckSelection(const Host& host, const Selection& selection) const override {
    return CheckTpuSubset(FindTpus(host), selection);
  }

  StatusOr<WorkerLayout> LayOutWorkers(const Host& host,
                                       const Selection& selection) const override {
    TpuInventory tpus = FindTpus(host);
    PJRT_BRIDGE_RETURN_IF_ERROR(CheckTpuSubset(tpus, selection));
    if (!UsesWholeHost(tpus, selection.devices) || !Bounds::OfChips(tpus.chips.size())) {
      return LayOutSubset(tpus, selection);
    }
    PJRT_BRIDGE_ASSIGN_OR_RETURN(TpuSlice slice, FindSlice(host, tpus));
    return LayOutSlice(tpus, selection, slice);
  }

  // libtpu takes its chips from the environment alone. It needs telling unless it gets the whole
  // host, or a launcher has already placed this process in a mesh.
  StatusOr<ClientSetup> SetUpClient(const Host& host, const ClientRequest& request) const override {
    TpuInventory tpus = FindTpus(host);
    bool placed = host.Variable("TPU_PROCESS_PORT") &&
                  tpus.UnitsOf(request.devices).size() == tpus.visible.size();
    ClientSetup setup;
    if (placed || UsesWholeHost(tpus, request.devices)) return setup;
    int count = request.devices.size();
    PJRT_BRIDGE_ASSIGN_OR_RETURN(WorkerLayout layout,
                                 LayOutSubset(tpus, {name(), request.devices, 1, count}));
    setup.environment = layout.shared_environment;
    setup.environment.merge(layout.workers[0].environment);
    return setup;
  }

  bool IsDriverNode(const std::string& path) const override {
    return NumberAfter("/dev/accel", path) || NumberAfter("/dev/vfio/", path);
  }

  std::vector<std::string> ExclusiveNodes(const Host& host,
                                          const std::vector<int>& devices) const override {
    std::vector<std::string> nodes;
    for (const TpuUnit& unit : FindTpus(host).UnitsOf(devices)) nodes.push_back(unit.node);
    return nodes;
  }

  // Where it finds chips, importing torch_xla asks cloud metadata, with no timeout.
  std::vector<std::string> UnsafeImports(const Host& host) const override {
    if (host.Variable(kSkipMetadata) || FindTpus(host).chips.empty()) return {};
    return {"torch_xla"};
  }
};

}  // namespace

std::shared_ptr<const Accelerator> MakeTpu() { return std::make_shared<Tpu>(); }

}  // namespace pjrt_bridge::internal
