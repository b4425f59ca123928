#include "base/lists.h"
#include "base/text.h"
#include "discovery/built_in.h"
#include "discovery/cores.h"
#include "discovery/device_request.h"
#include "discovery/gpu.h"

namespace pjrt_bridge::internal {
namespace {

constexpr char kCountOption[] = "cpu_device_count";
constexpr char kCountVariable[] = "CPU_NUM_DEVICES";

class Cpu : public Accelerator {
 public:
  std::string name() const override { return "cpu"; }

  StatusOr<Availability> Probe(const Host& host) const override {
    Availability availability;
    availability.device_count = UsableCores(host);
    return availability;
  }

  StatusOr<PluginSearch> plugin() const override {
    return PluginSearch{
        {}, {"xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so"}, "pip install xla-cpu-pjrt"};
  }

  AcceleratorProfile Profile(const Host&) const override {
    AcceleratorProfile profile;
    profile.variables = {kCountVariable};
    profile.torch_device = "cpu";
    profile.torch_backend = "gloo";
    profile.jax_platform = "cpu";
    return profile;
  }

  bool has_virtual_devices() const override { return true; }

  StatusOr<int> AutoDeviceCount(const Host& host, const Availability&) const override {
    return ParseDeviceCount(kCountVariable, host.Variable(kCountVariable).value_or("1"));
  }

  StatusOr<WorkerLayout> LayOutWorkers(const Host&, const Selection& selection) const override {
    WorkerLayout layout;
    // So that no library in a CPU job wakes other hardware. Intel's driver ignores an empty mask.
    layout.import_environment = {
        {"JAX_PLATFORMS", "cpu"}, {kCudaMask, ""}, {kHipMask, ""}, {kZeMask, "-1"}};
    layout.shared_environment = {{kCountVariable, StrCat(selection.devices_per_process)}};
    layout.workers.assign(selection.process_count, {{}, Iota(selection.devices_per_process)});
    return layout;
  }

  StatusOr<ClientSetup> SetUpClient(const Host&, const ClientRequest& request) const override {
    if (request.process_count > 1) {
      return InvalidArgumentError(
          "Cannot use distributed=True on cpu: the CPU plugin forms no client across processes.",
          "Use devices_per_process for compiled collectives, or torch.distributed between "
          "processes.");
    }
    // The plugin accepts a bad count, then aborts the process when it compiles.
    if (auto given = request.options.find(kCountOption); given != request.options.end()) {
      const int64_t* count = std::get_if<int64_t>(&given->second);
      PJRT_BRIDGE_RETURN_IF_ERROR(
          ParseDeviceCount(kCountOption, count ? StrCat(*count) : "not an integer").status());
    }
    ClientSetup setup;
    setup.options[kCountOption] =
        int64_t{*std::max_element(request.devices.begin(), request.devices.end()) + 1};
    return setup;
  }
};

}  // namespace

std::shared_ptr<const Accelerator> MakeCpu() { return std::make_shared<Cpu>(); }

}  // namespace pjrt_bridge::internal
