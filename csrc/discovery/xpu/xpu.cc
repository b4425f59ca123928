#include "base/lists.h"
#include "base/text.h"
#include "discovery/built_in.h"
#include "discovery/holders.h"
#include "discovery/xpu/gpus.h"

namespace pjrt_bridge::internal {
namespace {

constexpr char kInstall[] = "pip install \"pjrt-bridge[xpu]\"";

MaskMemory mask_memory;

VisibleIntelGpus Visible(const Host& host) {
  return ApplyIntelMasks(host, FindIntelGpus(host).usable);
}

std::vector<std::string> Entries(const VisibleIntelGpus& visible) {
  std::vector<std::string> entries;
  for (const IntelDevice& device : visible.devices) entries.push_back(device.entry);
  return entries;
}

// Any question would wake Level Zero, so an open node is the only sign that it is awake.
bool IsAwake(const Host& host) {
  std::vector<std::string> open = OwnOpenFiles(host);
  std::vector<IntelGpu> gpus = FindIntelGpus(host).usable;
  return std::any_of(gpus.begin(), gpus.end(),
                     [&](const IntelGpu& gpu) { return Contains(open, gpu.node); });
}

class Xpu : public GpuAccelerator {
 public:
  Xpu() : GpuAccelerator("oneCCL") {}

  std::string name() const override { return "xpu"; }

  StatusOr<Availability> Probe(const Host& host) const override {
    IntelInventory gpus = FindIntelGpus(host);
    VisibleIntelGpus visible = ApplyIntelMasks(host, gpus.usable);
    Availability availability;
    availability.chips = gpus.chips;
    availability.device_count = visible.devices.size();
    availability.hidden_by_choice = visible.hidden_on_purpose;
    availability.only_by_name = gpus.only_integrated;
    availability.Report(visible.problem);
    availability.Report(gpus.problem);
    return availability;
  }

  StatusOr<PluginSearch> PluginOn(const Host&) const override {
    return PluginSearch{{}, {"jax_plugins/xla_oneapi/xla_oneapi_plugin.so"}, kInstall};
  }

  StatusOr<DeviceMap> MapDevices(const Host& host) const override {
    std::vector<IntelGpu> gpus = FindIntelGpus(host).usable;
    auto under = [&gpus](const Host& masks) {
      std::vector<DeviceMap::Entry> entries;
      for (const IntelDevice& device : ApplyIntelMasks(masks, gpus).devices) {
        const std::string& address = gpus[device.card].chip.address;
        entries.push_back({StrCat(address, "/", device.tile), address});
      }
      return entries;
    };
    return DeviceMap{under(host),
                     under(host.With({{kZeMask, std::nullopt}, {kSyclSelector, std::nullopt}}))};
  }

  // The mask cannot reorder. So workers see the selected devices in the driver's order, and each
  // one's share says where its own have come to be.
  StatusOr<WorkerLayout> LayOutWorkers(const Host& host,
                                       const Selection& selection) const override {
    VisibleIntelGpus visible = Visible(host);
    Selection ascending = selection;
    std::sort(ascending.devices.begin(), ascending.devices.end());
    WorkerLayout layout = LayOutGpuWorkers(ascending, Entries(visible), {kZeMask});
    for (int process : Iota(layout.workers.size())) {
      std::vector<int>& share = layout.workers[process].devices = selection.Share(process);
      for (int& device : share) {
        device = std::lower_bound(ascending.devices.begin(), ascending.devices.end(), device) -
                 ascending.devices.begin();
      }
    }
    // The plugin also numbers the integrated graphics, which the bus's order puts first.
    if (visible.devices.at(0).in_sycl != 0) {
      layout.import_environment[kZeMask] = Join(Pick(Entries(visible), ascending.devices));
    }
    // The selector's indices count within the mask, so under a new one they would mean others.
    if (visible.selector_narrows && layout.import_environment.count(kZeMask)) {
      layout.import_environment[kSyclSelector] = "level_zero:gpu";
    }
    return layout;
  }

  Status CheckDriverAgrees(const Host& now, const Host& wanted,
                           const std::vector<int>& devices) const override {
    VisibleIntelGpus visible = Visible(wanted);
    return mask_memory.Agree(IsAwake(now), visible.masks, Entries(Visible(now)), Entries(visible),
                             devices);
  }

  StatusOr<ClientSetup> SetUpClient(const Host& host, const ClientRequest& request) const override {
    ClientRequest in_sycl = request;
    in_sycl.devices.clear();
    for (const IntelDevice& device : Pick(Visible(host).devices, request.devices)) {
      in_sycl.devices.push_back(device.in_sycl);
    }
    return GpuClientSetup("SYCL", in_sycl);
  }

  Status ExplainClientFailure(const Status& failure) const override {
    auto says = [&](const char* words) {
      return failure.message().find(words) != std::string::npos;
    };
    auto with_hint = [&](std::string hint) {
      return Status(failure.code(), failure.message(), std::move(hint));
    };
    if (says("undefined symbol: ze")) {
      return with_hint("Level Zero's loader is too old. Install libze1 from Intel's repository.");
    }
    if (says("needs libze_")) {
      return with_hint(
          "It is part of Level Zero, which pip does not install. Install Intel's GPU driver with "
          "its loader: libze-intel-gpu1 and libze1.");
    }
    if (!LacksLibrary(failure)) return BlameFork(failure, "Level Zero").value_or(failure);
    return with_hint(StrCat("Run `", kInstall, "`, which brings oneAPI's libraries, or source the ",
                            "setvars.sh of oneAPI 2025."));
  }

  std::vector<std::string> DriverNodes() const override { return {"/dev/dri/renderD*"}; }

  AcceleratorProfile Profile(const Host& host) const override {
    AcceleratorProfile profile;
    profile.variables = {kZeMask, kHierarchy, kBusOrder, kSyclSelector};
    profile.jax_platform = "oneapi";
    profile.torch_device = "xpu";
    profile.torch_backend = "xccl";
    profile.torch_runtime = "xpu";
    IntelInventory gpus = FindIntelGpus(host);
    if (gpus.usable.empty()) return profile;
    for (const IntelDevice& device : ApplyIntelMasks(host, gpus.usable).devices) {
      AddGpuLabel(name(), device.entry, gpus.usable[device.card].chip, profile);
    }
    std::string driver = StrCat("/sys/bus/pci/devices/", gpus.usable[0].chip.address, "/driver");
    profile.facts["driver"] = Split(host.ReadLink(driver), '/').back();
    NoteTorchBuild(host, "Intel's GPUs", profile);
    return profile;
  }
};

}  // namespace

std::shared_ptr<const Accelerator> MakeXpu() { return std::make_shared<Xpu>(); }

}  // namespace pjrt_bridge::internal
