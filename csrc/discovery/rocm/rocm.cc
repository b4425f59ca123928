#include "base/lists.h"
#include "base/text.h"
#include "discovery/built_in.h"
#include "discovery/holders.h"
#include "discovery/rocm/gpus.h"

namespace pjrt_bridge::internal {
namespace {

MaskMemory mask_memory;

VisibleAmdGpus Visible(const Host& host) { return ApplyRocmMasks(host, FindAmdGpus(host).usable); }

std::vector<std::string> AsText(const std::vector<int>& numbers) {
  return SplitList(Join(numbers));
}

// The version of ROCm in its usual place, such as "7.1.0"; empty if there is none.
std::string InstalledRocm(const Host& host) {
  return host.Read(host.Variable("ROCM_PATH").value_or("/opt/rocm") + "/.info/version");
}

class Rocm : public GpuAccelerator {
 public:
  Rocm() : GpuAccelerator("RCCL") {}

  std::string name() const override { return "rocm"; }

  StatusOr<Availability> Probe(const Host& host) const override {
    AmdInventory gpus = FindAmdGpus(host);
    VisibleAmdGpus visible = ApplyRocmMasks(host, gpus.usable);
    Availability availability;
    availability.chips = gpus.chips;
    availability.device_count = visible.positions.size();
    availability.hidden_by_choice = visible.hidden_on_purpose;
    availability.only_by_name = gpus.only_integrated;
    availability.Report(MaskProblem(gpus.usable.size(), visible.positions.size(), visible.masks,
                                    visible.why_short));
    availability.Report(gpus.problem);
    return availability;
  }

  // Each plugin is linked against one major version of ROCm.
  StatusOr<PluginSearch> PluginOn(const Host& host) const override {
    PluginSearch search{
        {},
        {"jax_plugins/xla_rocm7/xla_rocm_plugin.so", "jax_plugins/xla_rocm10/xla_rocm_plugin.so"},
        "pip install \"pjrt-bridge[rocm]\""};
    if (StartsWith(InstalledRocm(host), "10.")) {
      std::swap(search.paths[0], search.paths[1]);
      search.install_command = "pip install jax-rocm10-pjrt";
      search.advice = "This host has ROCm 10, and the rocm extra is for ROCm 7.";
    }
    return search;
  }

  StatusOr<DeviceMap> MapDevices(const Host& host) const override {
    std::vector<AmdGpu> gpus = FindAmdGpus(host).usable;
    DeviceMap map;
    for (const AmdGpu& gpu : gpus) {
      // A card's partitions are given function numbers that are not on the bus.
      map.unmasked.push_back({gpu.node, Split(gpu.chip.address, '.')[0] + ".0"});
    }
    map.visible = Pick(map.unmasked, ApplyRocmMasks(host, gpus).positions);
    return map;
  }

  std::vector<std::vector<int>> DeviceUsers(const Host& host, int) const override {
    std::vector<AmdGpu> gpus = FindAmdGpus(host).usable;
    std::map<std::string, std::vector<int>> by_id = FindAmdUsers(host);
    std::vector<std::vector<int>> users;
    for (int position : ApplyRocmMasks(host, gpus).positions)
      users.push_back(by_id[gpus[position].id]);
    return users;
  }

  // A subset goes in HIP's mask, inside the runtime's. torch reads that one, and some libraries
  // insist that an inherited CUDA_VISIBLE_DEVICES equals it.
  StatusOr<WorkerLayout> LayOutWorkers(const Host& host,
                                       const Selection& selection) const override {
    std::vector<std::string> masks = {kHipMask};
    if (host.RawVariable(kCudaMask)) masks.push_back(kCudaMask);
    return LayOutGpuWorkers(selection, AsText(Visible(host).in_rocr), masks);
  }

  // Any question would wake HIP, so its open node is the only sign that it is awake.
  Status CheckDriverAgrees(const Host& now, const Host& wanted,
                           const std::vector<int>& devices) const override {
    VisibleAmdGpus visible = Visible(wanted);
    return mask_memory.Agree(Contains(OwnOpenFiles(now), kComputeNode), visible.masks,
                             AsText(Visible(now).positions), AsText(visible.positions), devices);
  }

  StatusOr<ClientSetup> SetUpClient(const Host&, const ClientRequest& request) const override {
    return GpuClientSetup("ROCM", request);
  }

  Status ExplainClientFailure(const Status& failure) const override {
    if (!LacksLibrary(failure)) return BlameFork(failure, "HIP").value_or(failure);
    return Status(failure.code(), failure.message(),
                  "The plugin's package brings none of ROCm's libraries. Install the ROCm release "
                  "that `pip show jax-rocm7-pjrt` (or jax-rocm10-pjrt) names, in /opt/rocm or on "
                  "LD_LIBRARY_PATH, or install the plugin that was built for your release.");
  }

  std::vector<std::string> DriverNodes() const override { return {kComputeNode}; }

  AcceleratorProfile Profile(const Host& host) const override {
    AcceleratorProfile profile;
    profile.variables = {kRocrMask, kHipMask, kCudaMask};
    profile.jax_platform = "rocm";
    profile.torch_device = "cuda";  // torch keeps NVIDIA's names for HIP and RCCL.
    profile.torch_backend = "nccl";
    profile.torch_runtime = "hip";
    AmdInventory gpus = FindAmdGpus(host);
    if (gpus.chips.empty()) return profile;
    for (int position : ApplyRocmMasks(host, gpus.usable).positions) {
      AddGpuLabel(name(), StrCat(position), gpus.usable[position].chip, profile);
    }
    profile.facts["driver"] = host.Read("/sys/module/amdgpu/version");
    profile.facts["ROCm"] = InstalledRocm(host);
    NoteTorchBuild(host, "ROCm", profile);
    return profile;
  }
};

}  // namespace

std::shared_ptr<const Accelerator> MakeRocm() { return std::make_shared<Rocm>(); }

}  // namespace pjrt_bridge::internal
