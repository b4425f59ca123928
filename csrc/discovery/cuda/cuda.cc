#include "base/lists.h"
#include "base/text.h"
#include "discovery/built_in.h"
#include "discovery/cuda/driver.h"
#include "discovery/cuda/toolkit.h"

namespace pjrt_bridge::internal {
namespace {

constexpr char kOrder[] = "CUDA_DEVICE_ORDER";

MaskMemory mask_memory;

VisibleGpus Visible(const Host& host, const GpuInventory& gpus) {
  return ApplyCudaMask(host.RawVariable(kCudaMask), gpus.usable);
}

// The driver numbers GPUs of one model in bus order, and a mixture by its own guess at their speed.
bool OrderIsKnown(const Host& host, const GpuInventory& gpus) {
  auto like_first = [&gpus](const Gpu& gpu) { return gpu.chip.kind == gpus.usable[0].chip.kind; };
  std::string mask = host.Variable(kCudaMask).value_or("");
  return StartsWith(mask, "GPU-") || StartsWith(mask, "MIG-") ||
         host.Variable(kOrder) == "PCI_BUS_ID" ||
         std::all_of(gpus.usable.begin(), gpus.usable.end(), like_first);
}

// Each visible device's index as nvidia-smi gives it; empty if that cannot be told.
std::vector<int> Identified(const Host& host, const GpuInventory& gpus) {
  return OrderIsKnown(host, gpus) ? Visible(host, gpus).positions : std::vector<int>();
}

// The same for a bus address; nothing if no usable GPU is known to have it.
std::optional<int> IndexAt(const GpuInventory& gpus, const std::string& address) {
  for (size_t index = 0; index < gpus.usable.size(); ++index) {
    if (!address.empty() && Lower(gpus.usable[index].chip.address) == address) return index;
  }
  return std::nullopt;
}

// A GPU's MIG instances, or else the GPU itself.
std::vector<DeviceMap::Entry> PartsOf(const Gpu& gpu) {
  std::vector<DeviceMap::Entry> parts;
  for (const std::string& uuid : gpu.mig_uuids) parts.push_back({uuid, gpu.chip.address});
  if (parts.empty()) parts.push_back({gpu.name(), gpu.chip.address});
  return parts;
}

// Where the order is not known, names follow the bus, so that processes still agree on them.
DeviceMap Map(const Host& host, const GpuInventory& gpus) {
  DeviceMap map;
  for (const Gpu& gpu : gpus.usable) {
    for (const DeviceMap::Entry& part : PartsOf(gpu)) map.unmasked.push_back(part);
  }
  VisibleGpus visible = Visible(host, gpus);
  for (const Gpu& gpu : Pick(gpus.usable, visible.positions)) {
    map.visible.push_back(PartsOf(gpu)[0]);
    if (OrderIsKnown(host, gpus)) continue;
    map.visible.back().address = "";
    map.advice = StrCat("The GPUs are of several models, so set ", kOrder, "=PCI_BUS_ID.");
  }
  if (visible.positions.empty() && !visible.entries.empty()) {
    const std::string& instance = visible.entries[0];
    auto found = std::find_if(map.unmasked.begin(), map.unmasked.end(),
                              [&](const auto& part) { return StartsWith(part.name, instance); });
    map.visible.push_back(found != map.unmasked.end() ? *found : DeviceMap::Entry{instance, ""});
  }
  return map;
}

class Cuda : public GpuAccelerator {
 public:
  Cuda() : GpuAccelerator("NCCL") {}

  std::string name() const override { return "cuda"; }

  StatusOr<Availability> Probe(const Host& host) const override {
    GpuInventory gpus = FindGpus(host);
    std::optional<std::string> mask = host.RawVariable(kCudaMask);
    VisibleGpus visible = ApplyCudaMask(mask, gpus.usable);
    Availability availability;
    availability.chips = gpus.chips;
    availability.device_count = visible.entries.size();
    // Slurm writes NoDevFiles for a job that asked for no GPU.
    availability.hidden_by_choice = HidesAllOnPurpose(mask) || mask == "NoDevFiles";
    availability.Report(
        MaskProblem(gpus.usable.size(), visible.entries.size(),
                    mask ? Assignment(kCudaMask, *mask) : "MIG mode", visible.why_short,
                    mask ? StrCat("To use others, change or unset ", kCudaMask, ".")
                         : StrCat("Name an instance from `nvidia-smi -L` in ", kCudaMask, ".")));
    availability.Report(gpus.problem);
    return availability;
  }

  StatusOr<PluginSearch> PluginOn(const Host& host) const override {
    return CudaPluginSearch(host, FindGpus(host));
  }

  Status CheckPlugin(const Host& host, const std::string& plugin) const override {
    return ForecastToolkit(host, FindGpus(host), plugin);
  }

  StatusOr<DeviceMap> MapDevices(const Host& host) const override {
    return Map(host, FindGpus(host));
  }

  std::vector<std::vector<int>> DeviceUsers(const Host& host, int) const override {
    GpuInventory gpus = FindGpus(host);
    std::map<std::string, std::vector<int>> by_name = QueryNvmlUsers(host);
    std::vector<int> anywhere;  // If the order is unknown, each user counts for every device.
    for (const auto& [name, pids] : by_name)
      anywhere.insert(anywhere.end(), pids.begin(), pids.end());
    bool is_known = OrderIsKnown(host, gpus);
    std::vector<std::vector<int>> users;
    for (const auto& device : Map(host, gpus).visible) {
      users.push_back(is_known ? by_name[device.name] : anywhere);
    }
    return users;
  }

  StatusOr<WorkerLayout> LayOutWorkers(const Host& host,
                                       const Selection& selection) const override {
    return LayOutGpuWorkers(selection, Visible(host, FindGpus(host)).entries, {kCudaMask});
  }

  Status CheckDriverAgrees(const Host& now, const Host& wanted,
                           const std::vector<int>& devices) const override {
    GpuInventory gpus = FindGpus(wanted);
    std::vector<std::string> visible = Visible(wanted, gpus).entries;
    std::optional<std::vector<std::string>> taken = AddressesInDriver();
    if (!taken) {
      mask_memory.Expect(visible);
      return OkStatus();
    }
    std::optional<std::string> mask = wanted.RawVariable(kCudaMask);
    std::string masks = mask ? Assignment(kCudaMask, *mask) : StrCat("an unset ", kCudaMask);
    std::vector<int> meant = Identified(wanted, gpus);
    if (meant.empty() || !IndexAt(gpus, taken->front())) {
      return mask_memory.Check(masks, Visible(now, gpus).entries, visible, devices);
    }
    for (size_t device : devices) {
      if (device >= meant.size()) continue;
      auto has = device < taken->size() ? IndexAt(gpus, (*taken)[device]) : std::nullopt;
      if (has == meant[device]) continue;
      return MaskCameTooLate(masks, device, StrCat(meant[device]), has ? StrCat(*has) : "");
    }
    return OkStatus();
  }

  StatusOr<ClientSetup> SetUpClient(const Host& host, const ClientRequest& request) const override {
    ClientSetup setup = GpuClientSetup("cuda", request);
    PJRT_BRIDGE_RETURN_IF_ERROR(LoadToolkit(host, request.plugin, setup.compiler));
    return setup;
  }

  Status ExplainClientFailure(const Status& failure) const override {
    if (auto forked = BlameFork(failure, "CUDA")) return *forked;
    if (failure.message().find("No visible GPU") == std::string::npos) return failure;
    return BlameMissingDriverLibrary(failure).value_or(failure);
  }

  std::vector<std::string> DriverNodes() const override { return {"/dev/nvidia*", "/dev/dxg"}; }

  AcceleratorProfile Profile(const Host& host) const override {
    AcceleratorProfile profile;
    profile.variables = {kCudaMask, kOrder};
    profile.jax_platform = "cuda";
    profile.torch_device = "cuda";
    profile.torch_backend = "nccl";
    profile.torch_runtime = "cuda";
    GpuInventory gpus = FindGpus(host);
    for (int index : Identified(host, gpus))
      AddGpuLabel(name(), StrCat(index), gpus.usable[index].chip, profile);
    if (!gpus.chips.empty()) ProfileToolkit(host, gpus, profile);
    return profile;
  }
};

}  // namespace

std::shared_ptr<const Accelerator> MakeCuda() { return std::make_shared<Cuda>(); }

}  // namespace pjrt_bridge::internal
