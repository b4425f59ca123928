#include "discovery/tpu/chips.h"

#include <unistd.h>

#include <filesystem>

#include "base/lists.h"
#include "base/text.h"
#include "discovery/tpu/mask.h"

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

struct Function {
  std::string node;
  std::string address;
};

// The PCI functions with their nodes, in libtpu's order: by node, as text, so that /dev/vfio/10
// comes before /dev/vfio/2. Where a chip has several functions it keeps the order of the bus.
std::vector<Function> WithNodes(const Host& host, const TpuGeneration& generation,
                                const std::vector<std::string>& addresses) {
  std::vector<Function> accel, vfio;
  for (const std::string& address : addresses) {
    accel.push_back({StrCat("/dev/accel", accel.size()), address});
  }
  auto exists = [&host](const Function& function) { return host.Exists(function.node); };
  if (std::any_of(accel.begin(), accel.end(), exists)) return accel;

  for (const std::string& address : addresses) {
    std::string link = host.ReadLink(StrCat("/sys/bus/pci/devices/", address, "/iommu_group"));
    std::string group = std::filesystem::path(link).filename();
    if (!IsDigits(group)) return accel;
    vfio.push_back({"/dev/vfio/" + group, address});
  }
  auto by_node = [](const Function& one, const Function& other) { return one.node < other.node; };
  if (generation.units_per_chip == 1) std::sort(vfio.begin(), vfio.end(), by_node);
  return vfio;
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

// libtpu gives such a node a number, though it cannot use it.
bool IsReadOnly(const Host& host, const std::string& node) {
  std::string file = host.Locate(node);
  return access(file.c_str(), R_OK) == 0 && access(file.c_str(), W_OK) != 0;
}

// The units that libtpu can see, numbered as it numbers them.
std::vector<TpuUnit> ListedUnits(const Host& host, const TpuGeneration& generation,
                                 const std::vector<Function>& functions) {
  std::vector<TpuUnit> units;
  int chip_count = 0;
  std::optional<int> chip_index;
  for (int position : Iota(functions.size())) {
    const auto& [node, address] = functions[position];
    bool listed = host.MayOpen(node) || IsReadOnly(host, node);
    if (position % generation.units_per_chip == 0) {
      chip_index = listed ? std::optional(chip_count++) : std::nullopt;
    }
    if (listed) units.push_back({node, address, position, int(units.size()), chip_index});
  }
  return units;
}

// Fills in `listed`, `visible` and `problem`.
void FindVisible(const Host& host, const std::vector<Function>& functions, TpuInventory& tpus) {
  tpus.problem = OkStatus();
  for (const Function& function : functions) {
    if (tpus.problem.ok()) tpus.problem = NodeProblem(host, function.node);
  }
  tpus.listed = ListedUnits(host, *tpus.generation, functions);
  if (tpus.listed.empty()) return;
  StatusOr<MaskedUnits> masked = ApplyMask(host, *tpus.generation, tpus.listed);
  if (!masked.ok()) {
    tpus.problem = masked.status();
    return;
  }
  if (!masked->shortfall.ok()) tpus.problem = masked->shortfall;
  for (const TpuUnit& unit : masked->units) {
    if (Status problem = NodeProblem(host, unit.node); problem.ok()) {
      tpus.visible.push_back(unit);
    } else {
      tpus.problem = problem;
    }
  }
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
  std::vector<Chip> unknown_chips;
  for (const std::string& address : host.List("/sys/bus/pci/devices")) {
    std::string directory = "/sys/bus/pci/devices/" + address;
    if (host.Read(directory + "/vendor") != kGoogle) continue;
    std::string device_id = host.Read(directory + "/device");
    if (Contains(kUnknownDeviceIds, device_id)) {
      unknown_chips.push_back({StrCat("TPU with PCI id ", device_id), address});
      tpus.problem = NotFoundError(
          StrCat("The TPU at ", address, " (PCI id ", device_id, ") is of an unknown generation."),
          "Upgrade pjrt-bridge, or add the hardware with register_accelerator.");
    }
    const TpuGeneration* generation =
        GenerationOf(device_id, host.Read(directory + "/subsystem_device"));
    if (generation == nullptr) continue;
    tpus.generation = generation;
    functions.push_back(address);
    auto slot = [](const std::string& text) { return text.substr(0, text.rfind('.')); };
    bool second_function = generation->units_per_chip > 1 && !tpus.chips.empty() &&
                           slot(tpus.chips.back().address) == slot(address);
    if (!second_function) tpus.chips.push_back({StrCat("TPU ", generation->name), address});
  }
  if (tpus.generation == nullptr) {
    tpus.chips = unknown_chips;
    return tpus;
  }
  tpus.unit_count = functions.size();
  FindVisible(host, WithNodes(host, *tpus.generation, functions), tpus);
  return tpus;
}

}  // namespace pjrt_bridge::internal
