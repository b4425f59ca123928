#include "base/text.h"
#include "discovery/built_in.h"
#include "discovery/tpu/mask.h"
#include "discovery/tpu/mesh.h"
#include "discovery/tpu/multislice.h"
#include "discovery/tpu/torch_tpu.h"

namespace pjrt_bridge::internal {
namespace {

bool UsesWholeHost(const TpuInventory& tpus, const std::vector<int>& devices) {
  return int(tpus.UnitsOf(devices).size()) == tpus.unit_count;
}

// Whether the bounds in force give this process exactly `unit_count` units.
bool BoundsFit(const Host& host, const TpuGeneration& generation, int unit_count) {
  if (MaskCountsCores(host)) return generation.units_per_chip > 1 && unit_count == 1;
  std::optional<Bounds> chips = Bounds::Parse(BoundsInForce(host, kChipBoundsNames));
  return chips && chips->size() * generation.units_per_chip == unit_count;
}

// libtpu knows the mesh of a process that a launcher has placed, or that takes the whole host. Such
// a process needs only its mask, in a form that libtpu reads. Nothing for any other process.
std::optional<EnvironmentChanges> MaskInKnownMesh(const Host& host, const TpuInventory& tpus,
                                                  const std::vector<int>& devices) {
  std::vector<TpuUnit> units = tpus.UnitsOf(devices);
  bool fits = BoundsFit(host, *tpus.generation, units.size());
  if (fits && host.Variable("TPU_PROCESS_PORT") && units.size() == tpus.visible.size()) {
    return MaskFor(tpus.visible);
  }
  bool unstated = BoundsInForce(host, kChipBoundsNames).empty() && !MaskCountsCores(host);
  if (UsesWholeHost(tpus, devices) && (fits || unstated)) return NoMask();
  return std::nullopt;
}

// If a launcher left a task one device, the variables that name it to TorchTPU, with the mesh if
// the launcher set that too.
EnvironmentChanges ShareInTorchTpusWords(const Host& host) {
  std::vector<TpuUnit> visible = FindTpus(host).visible;
  if (visible.size() != 1) return {};
  EnvironmentChanges changes = {{kVisibleDevices, StrCat(visible[0].index)}};
  std::string bounds = Join(SplitList(BoundsInForce(host, kProcessBoundsNames)));
  std::string addresses = Join(SplitList(host.Variable("TPU_PROCESS_ADDRESSES").value_or("")));
  if (host.Variable("TPU_PROCESS_PORT") && !bounds.empty() && !addresses.empty()) {
    changes.merge(TorchTpuMesh(bounds, addresses));
  }
  return changes;
}

class Tpu : public Accelerator {
 public:
  std::string name() const override { return "tpu"; }

  StatusOr<Availability> Probe(const Host& host) const override {
    TpuInventory tpus = FindTpus(host);
    Availability availability;
    availability.chips = tpus.chips;
    availability.hidden_by_choice = MaskHidesAll(host);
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

  AcceleratorProfile Profile(const Host& host) const override {
    AcceleratorProfile profile;
    profile.jax_platform = "tpu";
    profile.variables = {"TPU_VISIBLE_CHIPS",
                         kVisibleDevices,
                         "TPU_VISIBLE_DEVICE_PATHS",
                         "TPU_ACCELERATOR_TYPE",
                         kSkipMetadata,
                         kSliceCount,
                         kSliceIndex,
                         kSkipMegascale};
    ProfileTorchTpu(host, FindTpus(host), profile);
    return profile;
  }

  int DevicesPerProcess(const Host& host) const override {
    const TpuGeneration* generation = FindTpus(host).generation;
    return generation == nullptr ? 1 : generation->devices_per_unit;
  }

  Status CheckSelection(const Host& host, const Selection& selection) const override {
    return CheckTpuSubset(FindTpus(host), selection);
  }

  StatusOr<DeviceMap> MapDevices(const Host& host) const override {
    TpuInventory tpus = FindTpus(host);
    auto devices_of = [&tpus](const std::vector<TpuUnit>& units) {
      std::vector<DeviceMap::Entry> entries;
      for (const TpuUnit& unit : units) {
        for (int core = 0; core < tpus.generation->devices_per_unit; ++core) {
          entries.push_back({StrCat(unit.address, "/", core), unit.address});
        }
      }
      return entries;
    };
    return DeviceMap{devices_of(tpus.visible), devices_of(tpus.listed)};
  }

  std::optional<std::vector<std::vector<int>>> DeviceGroups(const Host& host,
                                                            int size) const override {
    return TpuGroups(FindTpus(host), size);
  }

  StatusOr<WorkerLayout> LayOutWorkers(const Host& host,
                                       const Selection& selection) const override {
    TpuInventory tpus = FindTpus(host);
    PJRT_BRIDGE_RETURN_IF_ERROR(CheckTpuSubset(tpus, selection));
    if (!UsesWholeHost(tpus, selection.devices) || !Bounds::OfChips(tpus.chips.size())) {
      PJRT_BRIDGE_ASSIGN_OR_RETURN(WorkerLayout layout, LayOutSubset(tpus, selection));
      LeaveSlices(host, layout);
      return layout;
    }
    PJRT_BRIDGE_ASSIGN_OR_RETURN(TpuSlice slice, FindSlice(host, tpus));
    PJRT_BRIDGE_ASSIGN_OR_RETURN(WorkerLayout layout, LayOutSlice(tpus, selection, slice));
    PJRT_BRIDGE_RETURN_IF_ERROR(ConnectSlices(host, *tpus.generation, slice, layout));
    return layout;
  }

  TaskTraits UnderTasks(const Host& host) const override {
    TaskTraits traits;
    traits.own_environment = ShareInTorchTpusWords(host);
    if (!host.Variable("TPU_PROCESS_PORT")) {
      traits.if_isolated =
          "TPU_PROCESS_PORT is not set either, so libtpu will take each task for the whole "
          "world. Leave all the chips visible to every task.";
    }
    return traits;
  }

  // libtpu takes its chips from the environment alone.
  StatusOr<ClientSetup> SetUpClient(const Host& host, const ClientRequest& request) const override {
    TpuInventory tpus = FindTpus(host);
    Selection own{name(), request.devices, 1, int(request.devices.size())};
    PJRT_BRIDGE_RETURN_IF_ERROR(CheckTpuSubset(tpus, own));
    ClientSetup setup;
    if (auto mask = MaskInKnownMesh(host, tpus, own.devices)) {
      setup.environment = *mask;
      return setup;
    }
    PJRT_BRIDGE_ASSIGN_OR_RETURN(WorkerLayout layout, LayOutWorkers(host, own));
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

  std::vector<std::string> UnsafeImports(const Host& host) const override {
    std::vector<std::string> packages = TorchTpuImports(host);
    // Where it finds chips, importing torch_xla asks cloud metadata, with no timeout.
    if (!host.Variable(kSkipMetadata) && !FindTpus(host).chips.empty()) {
      packages.push_back("torch_xla");
    }
    return packages;
  }
};

}  // namespace

std::shared_ptr<const Accelerator> MakeTpu() { return std::make_shared<Tpu>(); }

}  // namespace pjrt_bridge::internal
