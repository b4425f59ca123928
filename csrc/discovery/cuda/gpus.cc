#include "discovery/cuda/gpus.h"

#include "base/text.h"

namespace pjrt_bridge::internal {
namespace {

constexpr char kProcfs[] = "/proc/driver/nvidia";

Status Obstacle(const Host& host, const std::string& node) {
  return NodeProblem(host, node,
                     "Give the container or job the GPU (docker run --gpus all), or create the "
                     "nodes by running nvidia-smi as root.",
                     "Ask the scheduler for the GPU, or join the group that owns the node.");
}

std::vector<std::string> GpuNodes(const Host& host) {
  std::vector<std::string> nodes;
  for (const std::string& name : host.List("/dev")) {
    if (NumberAfter("nvidia", name)) nodes.push_back("/dev/" + name);
  }
  return nodes;
}

// Nothing if procfs lists no GPU, or does not say which node belongs to one.
std::optional<GpuInventory> FromProcfs(const Host& host) {
  GpuInventory inventory;
  for (const std::string& address : host.List(StrCat(kProcfs, "/gpus"))) {
    std::string information = host.Read(StrCat(kProcfs, "/gpus/", address, "/information"));
    std::string minor = FieldOf(information, "Device Minor");
    if (!IsDigits(minor)) return std::nullopt;
    Status problem = FieldOf(information, "GPU Excluded") == "Yes"
                         ? NotFoundError(StrCat("The driver excludes the GPU at ", address, "."),
                                         "Remove it from the module's NVreg_ExcludedGpus option.")
                         : Obstacle(host, "/dev/nvidia" + minor);
    inventory.Add({{FieldOf(information, "Model"), address}, FieldOf(information, "GPU UUID"), {}},
                  problem);
  }
  if (inventory.chips.empty()) return std::nullopt;
  return inventory;
}

bool UsesMig(const Host& host) {
  if (StartsWith(host.Variable(kCudaMask).value_or(""), "MIG-")) return true;
  for (const std::string& gpu : host.List(StrCat(kProcfs, "/capabilities"))) {
    for (const std::string& entry : host.List(StrCat(kProcfs, "/capabilities/", gpu, "/mig"))) {
      if (NumberAfter("gi", entry)) return true;
    }
  }
  return false;
}

// Whether the mask names GPUs by UUID while procfs withholds one.
bool LacksUuids(const Host& host, const GpuInventory& inventory) {
  auto unknown = [](const Gpu& gpu) { return !StartsWith(gpu.uuid, "GPU-") || gpu.uuid[4] == '?'; };
  return StartsWith(host.Variable(kCudaMask).value_or(""), "GPU-") &&
         std::any_of(inventory.usable.begin(), inventory.usable.end(), unknown);
}

// For a host where the driver shows nothing: the bus tells a missing driver from a missing GPU.
GpuInventory FromBus(const Host& host) {
  GpuInventory inventory;
  inventory.chips = ChipsOnBus(host, "0x10de", {"0x03"}, "NVIDIA GPU");
  if (host.Exists("/dev/dxg")) {
    inventory.problem =
        NotFoundError("This is WSL2, where only NVML can count GPUs, and it reports none.",
                      "Install or update the NVIDIA driver on Windows.");
  } else if (!inventory.chips.empty() && host.Exists(kProcfs)) {
    inventory.problem = Obstacle(host, "/dev/nvidia0");
  } else {
    inventory.problem = WithoutDriver(inventory.chips.size(), "NVIDIA GPU",
                                      "Install the NVIDIA driver, and check it with nvidia-smi.");
  }
  return inventory;
}

}  // namespace

GpuInventory FindGpus(const Host& host) {
  std::optional<GpuInventory> listed = FromProcfs(host);
  if (listed && !UsesMig(host) && !LacksUuids(host, *listed)) return *listed;

  GpuInventory inventory;
  std::vector<std::string> nodes = GpuNodes(host);
  if (!nodes.empty() || host.Exists("/dev/nvidiactl") || host.Exists("/dev/dxg")) {
    if (GpuInventory counted = QueryNvml(host); !counted.chips.empty()) return counted;
  }
  if (listed) return *listed;
  for (const std::string& node : nodes) {
    inventory.Add({{"NVIDIA GPU", node}, "", {}}, Obstacle(host, node));
  }
  return nodes.empty() ? FromBus(host) : inventory;
}

}  // namespace pjrt_bridge::internal
