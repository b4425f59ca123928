#include "discovery/tpu/chips.h"

#include <filesystem>

#include "base/lists.h"
#include "base/text.h"

namespace pjrt_bridge::internal {
namespace {

constexpr char kGoogle[] = "0x1ae0";
constexpr TpuGeneration kGenerations[] = {
    {"v2", "0x0027", "0x004e", 2, 1, true},  {"v3", "0x0027", nullptr, 2, 1, true},
    {"v4", "0x005e", nullptr, 1, 1, false},  {"v5e", "0x0063", nullptr, 1, 1, true},
    {"v5p", "0x0062", nullptr, 1, 1, false}, {"v6e", "0x006f", nullptr, 1, 1, true},
    {"7x", "0x0076", nullptr, 1, 2, false}};
// TPUs whose devices per chip are not published.
constexpr const char* kUnknownDeviceIds[] = {"0x0056", "0x007c", "0x0083"};

const TpuGeneration* GenerationOf(const std::string& device_id, const std::string& subsystem_id) {
  for (const TpuGeneration& generation : kGenerations) {
    if (device_id == generation.device_id &&
        (generation.subsystem_id == nullptr || subsystem_id == generation.subsystem_id)) {
      return &generation;
    }
  }
  return nullptr;
}

// A node for each PCI function, in the mask's order: /dev/accelN, or else by ascending VFIO group.
std::vector<std::string> NodesOf(const Host& host, const std::vector<std::string>& functions) {
  std::vector<std::string> accel_nodes;
  for (size_t index = 0; index < functions.size(); ++index) {
    accel_nodes.push_back(StrCat("/dev/accel", index));
  }
  auto exists = [&host](const std::string& node) { return host.Exists(node); };
  if (std::any_of(accel_nodes.begin(), accel_nodes.end(), exists)) return accel_nodes;

  std::vector<int> groups;
  for (const std::string& directory : functions) {
    std::filesystem::path link = host.ReadLink(directory + "/iommu_group");
    if (auto group = ParseInteger(link.filename().string())) groups.push_back(*group);
  }
  if (groups.size() < functions.size()) return accel_nodes;
  std::sort(groups.begin(), groups.end());
  std::vector<std::string> nodes;
  for (int group : groups) nodes.push_back(StrCat("/dev/vfio/", group));
  return nodes;
}

Status NodeProblem(const Host& host, const std::string& node) {
  if (!host.Exists(node)) {
    return NotFoundError(StrCat("A TPU is on the bus, but its device node ", node, " is missing."),
                         "Load the TPU driver, or give the container the node (--privileged).");
  }
  if (host.MayOpen(node)) return OkStatus();
  return NotFoundError(StrCat("This process has no permission to open ", node, "."),
                       "Give this user read and write access to the node.");
}

// The unit indices that the mask leaves. An entry is a chip, except that in a process whose bounds
// have a fourth axis, as a 7x worker's do, it is a unit.
StatusOr<std::vector<int>> MaskedUnits(const Host& host, const TpuInventory& tpus,
                                       const std::string& variable) {
  std::string mask = *host.Variable(variable);
  bool per_unit = SplitList(host.Variable("TPU_CHIPS_PER_PROCESS_BOUNDS").value_or("")).size() == 4;
  int width = per_unit ? 1 : tpus.generation->units_per_chip;
  int limit = tpus.unit_count / width;
  std::vector<int> units;
  for (const std::string& entry : SplitList(mask)) {
    int index = ParseInteger(entry).value_or(-1);
    if (index < 0 || index >= limit || Contains(units, index * width)) {
      return InvalidArgumentError(
          StrCat(variable, "=", mask, " cannot be used: ", Quoted(entry),
                 " is repeated or names no chip of this host."),
          StrCat("List distinct numbers from 0 to ", limit - 1, ", or unset ", variable, "."));
    }
    for (int unit : Iota(width, index * width)) units.push_back(unit);
  }
  return units;
}

}  // namespace

std::vector<TpuUnit> TpuInventory::UnitsOf(const std::vector<int>& devices) const {
  if (generation == nullptr) return {};
  std::vector<int> positions;
  for (int device : devices) {
    int position = device / generation->devices_per_unit;
    if (!Contains(positions, position)) positions.push_back(position);
  }
  return Pick(visible, positions);
}

TpuInventory FindTpus(const Host& host) {
  TpuInventory tpus;
  tpus.problem = NotFoundError("This host has no TPU.");
  std::vector<std::string> functions;
  for (const std::string& address : host.List("/sys/bus/pci/devices")) {
    std::string directory = "/sys/bus/pci/devices/" + address;
    if (host.Read(directory + "/vendor") != kGoogle) continue;
    std::string device_id = host.Read(directory + "/device");
    if (Contains(kUnknownDeviceIds, device_id)) {
      tpus.problem = NotFoundError(
          StrCat("The TPU at ", address, " (PCI id ", device_id, ") is of an unknown generation."),
          "Upgrade pjrt-bridge, or add the hardware with register_accelerator.");
    }
    const TpuGeneration* generation =
        GenerationOf(device_id, host.Read(directory + "/subsystem_device"));
    if (generation == nullptr) continue;
    tpus.generation = generation;
    functions.push_back(directory);
    auto slot = [](const std::string& text) { return text.substr(0, text.rfind('.')); };
    bool second_function = generation->units_per_chip > 1 && !tpus.chips.empty() &&
                           slot(tpus.chips.back().address) == slot(address);
    if (!second_function) tpus.chips.push_back({StrCat("TPU ", generation->name), address});
  }
  if (tpus.generation == nullptr) return tpus;

  tpus.problem = OkStatus();
  tpus.unit_count = functions.size();
  std::vector<int> wanted = Iota(functions.size());
  std::string variable = host.Variable(kTpuMask) ? kTpuMask : "TPU_VISIBLE_DEVICES";
  if (auto mask = host.Variable(variable)) {
    StatusOr<std::vector<int>> masked = MaskedUnits(host, tpus, variable);
    tpus.problem = masked.status();
    if (!masked.ok()) return tpus;
    wanted = *masked;
    if (wanted.size() < functions.size()) {
      int width = tpus.generation->devices_per_unit;
      tpus.problem =
          NotFoundError(StrCat("Of ", functions.size() * width, " TPU devices, ", variable, "=",
                               *mask, " leaves ", wanted.size() * width, "."),
                        StrCat("To use others, change or unset ", variable, "."));
    }
  }
  std::vector<std::string> nodes = NodesOf(host, functions);
  for (int index : wanted) {
    Status problem = NodeProblem(host, nodes[index]);
    if (problem.ok()) {
      tpus.visible.push_back({index, nodes[index]});
    } else {
      tpus.problem = problem;
    }
  }
  return tpus;
}

}  // namespace pjrt_bridge::internal
