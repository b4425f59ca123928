#include "discovery/tpu/mesh.h"

#include "base/lists.h"
#include "discovery/tpu/mask.h"
#include "discovery/tpu/torch_tpu.h"

namespace pjrt_bridge::internal {
namespace {

// A block of units: a grid of chips, and how many units of each.
struct Block {
  Bounds chips;
  int units_per_chip;
};

std::optional<Block> BlockOf(int devices, const TpuGeneration& generation) {
  if (devices % generation.devices_per_unit != 0) return std::nullopt;
  int units = devices / generation.devices_per_unit;
  int units_per_chip = std::min(units, generation.units_per_chip);
  if (units == 0 || units % units_per_chip != 0) return std::nullopt;
  std::optional<Bounds> chips = Bounds::OfChips(units / units_per_chip);
  if (!chips) return std::nullopt;
  return Block{*chips, units_per_chip};
}

std::vector<int> PositionsOf(const std::vector<TpuUnit>& units) {
  std::vector<int> positions;
  for (const TpuUnit& unit : units) positions.push_back(unit.position);
  return positions;
}

// Whether `devices` is a block's worth that leaves no part of a unit or chip to another process.
bool IsWholeBlock(const TpuInventory& tpus, const std::vector<int>& devices) {
  const TpuGeneration& generation = *tpus.generation;
  std::optional<Block> block = BlockOf(devices.size(), generation);
  std::vector<int> units = PositionsOf(tpus.UnitsOf(devices));
  if (!block || units.size() * generation.devices_per_unit != devices.size()) return false;
  return block->units_per_chip == 1 || std::all_of(units.begin(), units.end(), [&](int unit) {
           return Contains(units, unit ^ 1);
         });
}

// Whether the units are one of the host's halves, quarters and so on, which are known to be wired.
bool IsAligned(const std::vector<int>& units) {
  auto [least, most] = std::minmax_element(units.begin(), units.end());
  return *least / units.size() == *most / units.size();
}

// A slice's links that close its grid into a torus lead to other hosts. These are set, not
// removed, or libtpu would take the slice's values from cloud metadata.
EnvironmentChanges NoTorus() {
  return {{"TPU_TOPOLOGY_WRAP", "false,false,false"},
          {"WRAP", "false,false,false"},
          {"TPU_TOPOLOGY_ALT", "false"},
          {"ALT", "false"},
          {"ENABLE_ICI_RESILIENCY", "false"}};
}

}  // namespace

Status CheckTpuSubset(const TpuInventory& tpus, const Selection& selection) {
  if (tpus.generation == nullptr) return tpus.problem;
  const TpuGeneration& generation = *tpus.generation;
  std::vector<int> counts;
  for (int count : Iota(tpus.visible.size() * generation.devices_per_unit, 1)) {
    if (BlockOf(count, generation)) counts.push_back(count);
  }
  bool paired = generation.devices_per_unit * generation.units_per_chip > 1;
  std::string possible =
      StrCat(Join(counts, ", "),
             paired ? ", keeping a chip's two devices (0 and 1, 2 and 3) together" : "");
  if (!IsWholeBlock(tpus, selection.devices)) {
    return InvalidArgumentError(
        StrCat("TPU ", generation.name, " cannot form a mesh of devices [",
               Join(selection.devices, ", "), "]."),
        StrCat("This host can form these numbers of devices: ", possible, "."));
  }
  for (int process = 0; process < selection.process_count; ++process) {
    if (IsWholeBlock(tpus, selection.Share(process))) continue;
    return InvalidArgumentError(
        StrCat("A process on TPU ", generation.name, " cannot own devices [",
               Join(selection.Share(process), ", "), "]."),
        StrCat("devices_per_process can be: ", possible, "."));
  }
  return OkStatus();
}

std::vector<std::vector<int>> TpuGroups(const TpuInventory& tpus, int size) {
  if (tpus.generation == nullptr) return {};
  int width = tpus.generation->devices_per_unit;
  std::map<int, int> by_place;  // Visible devices, by their places among all the host's.
  for (int device : Iota(tpus.visible.size() * width)) {
    by_place[tpus.visible[device / width].position * width + device % width] = device;
  }
  std::map<int, std::vector<int>> parts;
  for (const auto& [place, device] : by_place) {
    parts[int(by_place.size()) == size ? 0 : place / size].push_back(device);
  }
  std::vector<std::vector<int>> groups;
  for (const auto& part : parts) {
    const std::vector<int>& devices = part.second;
    if (int(devices.size()) == size && IsWholeBlock(tpus, devices)) groups.push_back(devices);
  }
  return groups;
}

StatusOr<WorkerLayout> LayOutSubset(const TpuInventory& tpus, const Selection& selection) {
  PJRT_BRIDGE_RETURN_IF_ERROR(CheckTpuSubset(tpus, selection));
  TpuSlice alone;
  alone.chips_per_host = BlockOf(selection.devices.size(), *tpus.generation)->chips;
  std::vector<int> units = PositionsOf(tpus.UnitsOf(selection.devices));
  if (!IsAligned(units)) {
    alone.warnings.push_back(StrCat("TPU chips ", Join(units, ", "), " may not be wired to each ",
                                    "other. Neighbours such as 0, 1 or 2, 3 are."));
  }
  return LayOutSlice(tpus, selection, alone);
}

StatusOr<WorkerLayout> LayOutSlice(const TpuInventory& tpus, const Selection& selection,
                                   const TpuSlice& slice) {
  const TpuGeneration& generation = *tpus.generation;
  Block host = *BlockOf(selection.devices.size(), generation);
  Block process = *BlockOf(selection.devices_per_process, generation);
  if (process.chips.size() == slice.chips_per_host.size()) process.chips = slice.chips_per_host;
  std::optional<Bounds> processes_per_host = slice.chips_per_host.DividedBy(process.chips);
  if (!processes_per_host) {
    return InvalidArgumentError(
        StrCat("Cannot divide a host's grid of ", slice.chips_per_host.ToString(),
               " TPU chips into processes of ", process.chips.ToString(), "."),
        "Leave devices_per_process at its default.");
  }

  WorkerLayout layout;
  layout.hosts = slice.hosts;
  layout.host_index = slice.host_index;
  layout.warnings = slice.warnings;
  std::vector<int> ports;
  for (int local = 0; local < selection.process_count; ++local) {
    std::vector<TpuUnit> units = tpus.UnitsOf(selection.Share(local));
    // On one host ports go by chip, so that launches on different chips do not collide. In a slice
    // they go by rank, since each host must know the others' ports without knowing their masks.
    ports.push_back(kFirstMeshPort + (slice.hosts.size() == 1 ? units[0].position : local));
    EnvironmentChanges environment = MaskFor(units);
    environment[kTaskId] = StrCat(slice.host_index * selection.process_count + local);
    environment["TPU_PROCESS_PORT"] = StrCat(ports.back());
    layout.workers.push_back({environment, Iota(selection.devices_per_process)});
  }
  std::vector<std::string> addresses;
  for (const std::string& name : slice.hosts) {
    for (int port : ports) addresses.push_back(StrCat(name, ":", port));
  }
  std::string process_bounds = (slice.host_bounds * *processes_per_host).ToString();
  std::string chip_bounds = process.chips.ToString();
  // A fourth axis counts a chip's cores. libtpu allows it only to a process that owns one core.
  if (process.units_per_chip < generation.units_per_chip) {
    process_bounds += StrCat(",", host.units_per_chip);
    chip_bounds += ",1";
  }
  // Each of the bounds is set under both of its TPU_ names, since an inherited one would be stale.
  layout.shared_environment = {
      {"TPU_PROCESS_BOUNDS", process_bounds},        {"TPU_HOST_BOUNDS", process_bounds},
      {"TPU_CHIPS_PER_PROCESS_BOUNDS", chip_bounds}, {"TPU_CHIPS_PER_HOST_BOUNDS", chip_bounds},
      {"TPU_PROCESS_ADDRESSES", Join(addresses)},    {"ALLOW_MULTIPLE_LIBTPU_LOAD", "1"}};
  // If a process has several devices, TorchTPU would use only one. So its variables are then
  // removed, which makes it fail.
  layout.shared_environment.merge(selection.devices_per_process == 1
                                      ? TorchTpuMesh(process_bounds, Join(addresses))
                                      : TorchTpuMesh(std::nullopt, std::nullopt));
  if (slice.hosts.size() == 1) layout.shared_environment.merge(NoTorus());
  return layout;
}

}  // namespace pjrt_bridge::internal
