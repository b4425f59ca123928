#include "discovery/tpu/mesh.h"

#include "base/lists.h"

namespace pjrt_bridge::internal {
namespace {

constexpr int kFirstPort = 8476;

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

// Where a chip has several units, bounds gain a fourth axis that counts them.
std::string BoundsText(const Bounds& chips, int units, const TpuGeneration& generation) {
  return StrCat(chips.ToString(), generation.units_per_chip > 1 ? StrCat(",", units) : "");
}

std::vector<int> IndicesOf(const std::vector<TpuUnit>& units) {
  std::vector<int> indices;
  for (const TpuUnit& unit : units) indices.push_back(unit.index);
  return indices;
}

// Whether `devices` is a block's worth that leaves no part of a unit or chip to another process.
bool IsWholeBlock(const TpuInventory& tpus, const std::vector<int>& devices) {
  const TpuGeneration& generation = *tpus.generation;
  std::optional<Block> block = BlockOf(devices.size(), generation);
  std::vector<int> units = IndicesOf(tpus.UnitsOf(devices));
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

StatusOr<WorkerLayout> LayOutSubset(const TpuInventory& tpus, const Selection& selection) {
  PJRT_BRIDGE_RETURN_IF_ERROR(CheckTpuSubset(tpus, selection));
  TpuSlice alone;
  alone.chips_per_host = BlockOf(selection.devices.size(), *tpus.generation)->chips;
  std::vector<int> units = IndicesOf(tpus.UnitsOf(selection.devices));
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
    std::vector<int> units = IndicesOf(tpus.UnitsOf(selection.Share(local)));
    // By chip, so that launches on different chips of one host do not collide.
    ports.push_back(kFirstPort + units[0]);
    layout.workers.push_back(
        {{{kTpuMask, Join(units)},
          {"CLOUD_TPU_TASK_ID", StrCat(slice.host_index * selection.process_count + local)},
          {"TPU_PROCESS_PORT", StrCat(ports.back())}},
         Iota(selection.devices_per_process)});
  }
  std::vector<std::string> addresses;
  for (const std::string& name : slice.hosts) {
    for (int port : ports) addresses.push_back(StrCat(name, ":", port));
  }
  std::string process_bounds = BoundsText(slice.host_bounds * *processes_per_host,
                                          host.units_per_chip / process.units_per_chip, generation);
  std::string chip_bounds = BoundsText(process.chips, process.units_per_chip, generation);
  // libtpu knows each of the bounds by two names, and an inherited one would be stale.
  layout.shared_environment = {{"TPU_PROCESS_BOUNDS", process_bounds},
                               {"TPU_HOST_BOUNDS", process_bounds},
                               {"TPU_CHIPS_PER_PROCESS_BOUNDS", chip_bounds},
                               {"TPU_CHIPS_PER_HOST_BOUNDS", chip_bounds},
                               {"TPU_PROCESS_ADDRESSES", Join(addresses)},
                               {"TPU_VISIBLE_DEVICES", std::nullopt},
                               {"ALLOW_MULTIPLE_LIBTPU_LOAD", "1"}};
  return layout;
}

}  // namespace pjrt_bridge::internal
