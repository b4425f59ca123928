#include "discovery/rocm/gpus.h"

#include <cinttypes>
#include <cstdio>

#include "base/lists.h"
#include "base/text.h"

namespace pjrt_bridge::internal {
namespace {

constexpr char kTopology[] = "/sys/class/kfd/kfd/topology/nodes";
constexpr char kProcesses[] = "/sys/class/kfd/kfd/proc";
constexpr const char* kIntegratedTargets[] = {"gfx902",  "gfx909",  "gfx90c",  "gfx1033",
                                              "gfx1035", "gfx1036", "gfx1037", "gfx1103",
                                              "gfx1150", "gfx1152", "gfx1153"};

template <typename... Numbers>
std::string Format(const char* format, Numbers... numbers) {
  char text[64];
  std::snprintf(text, sizeof text, format, numbers...);
  return text;
}

// A node's "name number" lines. A control group that forbids the GPU makes them unreadable.
std::map<std::string, uint64_t> PropertiesOf(const Host& host, int node) {
  std::map<std::string, uint64_t> properties;
  for (const std::string& line :
       Split(host.Read(StrCat(kTopology, "/", node, "/properties")), '\n')) {
    std::vector<std::string> words = Split(line, ' ');
    properties[words[0]] = ParseInteger<uint64_t>(words.back()).value_or(0);
  }
  return properties;
}

// Such as "gfx90a" for 90010.
std::string TargetName(unsigned version) {
  return Format("gfx%u%x%x", version / 10000, version / 100 % 100, version % 100);
}

AmdGpu Describe(const Host& host, int node, std::map<std::string, uint64_t>& properties) {
  unsigned location = properties["location_id"], version = properties["gfx_target_version"];
  std::string address = Format("%04x:%02x:%02x.%x", unsigned(properties["domain"]), location >> 8,
                               location >> 3 & 0x1f, location & 7);
  std::string kind = host.Read(StrCat("/sys/bus/pci/devices/", address, "/product_name"));
  if (kind.empty()) kind = version == 0 ? "AMD GPU" : "AMD " + TargetName(version);
  uint64_t id = properties["unique_id"];
  return {{kind, address},
          id == 0 ? "" : Format("GPU-%016" PRIx64, id),
          StrCat("/dev/dri/renderD", properties["drm_render_minor"]),
          host.Read(StrCat(kTopology, "/", node, "/gpu_id"))};
}

Status Obstacle(const Host& host, const std::string& node) {
  return NodeProblem(
      host, node,
      "Give the container or job the GPU (docker run --device /dev/kfd --device /dev/dri).",
      "Ask the scheduler for the GPU, or join the render and video groups.");
}

// For a host where the driver shows nothing. Instinct cards are accelerators or "other" display
// controllers; a plain display card without the compute driver is not there for training.
AmdInventory FromBus(const Host& host) {
  AmdInventory inventory;
  inventory.chips = ChipsOnBus(host, "0x1002", {"0x12", "0x0380"}, "AMD GPU");
  size_t count = inventory.chips.size();
  if (count > 0 && host.Exists(kTopology)) {
    inventory.problem = NotFoundError(StrCat("This host has ", Counted(count, "AMD GPU"),
                                             ", but the driver shows this process none."),
                                      "Ask the scheduler for a GPU, or give the container one.");
  } else {
    inventory.problem =
        WithoutDriver(count, "AMD GPU", "Install the amdgpu driver, and check it with amd-smi.");
  }
  return inventory;
}

}  // namespace

AmdInventory FindAmdGpus(const Host& host) {
  std::vector<int> nodes;
  for (const std::string& name : host.List(kTopology)) {
    if (auto node = ParseInteger(name)) nodes.push_back(*node);
  }
  std::sort(nodes.begin(), nodes.end());

  AmdInventory inventory;
  inventory.only_integrated = true;
  for (int node : nodes) {
    std::map<std::string, uint64_t> properties = PropertiesOf(host, node);
    if (properties["simd_count"] == 0) continue;  // A CPU.
    inventory.only_integrated &=
        Contains(kIntegratedTargets, TargetName(properties["gfx_target_version"]));
    AmdGpu gpu = Describe(host, node, properties);
    Status problem = Obstacle(host, kComputeNode);
    inventory.Add(gpu, problem.ok() ? Obstacle(host, gpu.node) : problem);
  }
  return inventory.chips.empty() ? FromBus(host) : inventory;
}

std::map<std::string, std::vector<int>> FindAmdUsers(const Host& host) {
  std::map<std::string, std::vector<int>> users;
  for (const std::string& pid : host.List(kProcesses)) {
    std::string queues = StrCat(kProcesses, "/", pid, "/queues/");
    for (const std::string& queue : host.List(queues)) {
      std::string id = host.Read(queues + queue + "/gpuid");
      if (!id.empty()) users[id].push_back(ParseInteger(pid).value_or(0));
    }
  }
  return users;
}

}  // namespace pjrt_bridge::internal
