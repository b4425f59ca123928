#include "discovery/xpu/gpus.h"

#include "base/text.h"

namespace pjrt_bridge::internal {
namespace {

constexpr char kKind[] = "Intel GPU";
constexpr char kIntegratedAddress[] = "0000:00:02.0";

// The entries of `directory` that are `prefix` and a number.
std::vector<std::string> Numbered(const Host& host, const std::string& directory,
                                  const std::string& prefix) {
  std::vector<std::string> names;
  for (const std::string& name : host.List(directory)) {
    if (NumberAfter(prefix, name)) names.push_back(name);
  }
  return names;
}

// Nothing unless a driver has given the PCI function a render node.
std::optional<IntelGpu> Describe(const Host& host, const std::string& address) {
  std::string directory = "/sys/bus/pci/devices/" + address;
  std::vector<std::string> nodes = Numbered(host, directory + "/drm", "renderD");
  if (nodes.empty()) return std::nullopt;
  std::string id = host.Read(directory + "/device");
  IntelGpu gpu{{"", address}, "/dev/dri/" + nodes[0]};
  gpu.is_max = StartsWith(id, "0x0bd") || id == "0x0b69" || id == "0x0b6e";
  gpu.is_integrated = address == kIntegratedAddress && !gpu.is_max;
  size_t tiles = Numbered(host, directory, "tile").size();  // Under xe. The rest is for i915.
  for (const std::string& card : Numbered(host, directory + "/drm", "card")) {
    tiles = std::max(tiles, Numbered(host, StrCat(directory, "/drm/", card, "/gt"), "gt").size());
  }
  // A processor's second "gt" only decodes video.
  if (tiles > 1 && !gpu.is_integrated) gpu.tiles = tiles;
  gpu.chip.kind = gpu.is_max          ? "Intel Data Center GPU Max"
                  : gpu.is_integrated ? "Intel integrated graphics"
                                      : Trim(StrCat(kKind, " ", id));
  if (gpu.tiles > 1) gpu.chip.kind += StrCat(" (", gpu.tiles, " tiles)");
  return gpu;
}

// Its virtual functions have its resources, and are on the bus as GPUs of their own.
bool IsDivided(const Host& host, const Chip& chip) {
  std::string count = host.Read(StrCat("/sys/bus/pci/devices/", chip.address, "/sriov_numvfs"));
  return ParseInteger(count).value_or(0) > 0;
}

}  // namespace

IntelInventory FindIntelGpus(const Host& host) {
  std::vector<Chip> on_bus = ChipsOnBus(host, "0x8086", {"0x03"}, kKind);
  std::vector<IntelGpu> gpus;
  for (const Chip& chip : on_bus) {
    if (IsDivided(host, chip)) continue;
    if (auto gpu = Describe(host, chip.address)) gpus.push_back(*gpu);
  }
  bool by_bus = ParseInteger(host.Variable(kBusOrder).value_or("0")).value_or(0) != 0;
  std::stable_partition(gpus.begin(), gpus.end(),
                        [&](const IntelGpu& gpu) { return by_bus || !gpu.is_integrated; });

  IntelInventory inventory;
  for (const IntelGpu& gpu : gpus) {
    inventory.Add(gpu, NodeProblem(host, gpu.node,
                                   "Give the container or job the GPU (docker run --device "
                                   "/dev/dri).",
                                   "Ask the scheduler for the GPU, or join the render group."));
  }
  if (gpus.empty()) {
    inventory.chips = on_bus;
    inventory.problem = WithoutDriver(on_bus.size(), kKind,
                                      "Load the xe or i915 driver, and check it with xpu-smi.");
  }
  auto is_integrated = [](const IntelGpu& gpu) { return gpu.is_integrated; };
  inventory.only_integrated = gpus.empty()
                                  ? on_bus.size() == 1 && on_bus[0].address == kIntegratedAddress
                                  : std::all_of(gpus.begin(), gpus.end(), is_integrated);
  return inventory;
}

}  // namespace pjrt_bridge::internal
