#include <unistd.h>

#include "base/files.h"
#include "base/fork_guard.h"
#include "base/lists.h"
#include "base/text.h"
#include "discovery/built_in.h"
#include "discovery/cuda/gpus.h"

namespace pjrt_bridge::internal {
namespace {

// Under site-packages/nvidia, each after those that it depends on.
constexpr const char* kCuda13Libraries[] = {
    "cu13/lib/libcudart.so.13",   "cu13/lib/libnvJitLink.so.13",      "cu13/lib/libnvrtc.so.13",
    "cu13/lib/libcublasLt.so.13", "cu13/lib/libcublas.so.13",         "nccl/lib/libnccl.so.2",
    "cu13/lib/libcupti.so.13",    "cu13/lib/libcusparse.so.12",       "cu13/lib/libcusolver.so.12",
    "cu13/lib/libcufft.so.12",    "nvshmem/lib/libnvshmem_host.so.3", "cudnn/lib/libcudnn.so.9"};
constexpr const char* kCuda12Libraries[] = {
    "cuda_runtime/lib/libcudart.so.12", "nvjitlink/lib/libnvJitLink.so.12",
    "cuda_nvrtc/lib/libnvrtc.so.12",    "cublas/lib/libcublasLt.so.12",
    "cublas/lib/libcublas.so.12",       "nccl/lib/libnccl.so.2",
    "cuda_cupti/lib/libcupti.so.12",    "cusparse/lib/libcusparse.so.12",
    "cusolver/lib/libcusolver.so.11",   "cufft/lib/libcufft.so.11",
    "nvshmem/lib/libnvshmem_host.so.3", "cudnn/lib/libcudnn.so.9"};

std::vector<std::string> PipLibraries(const Host& host, const std::string& plugin) {
  bool cuda12 = plugin.find("xla_cuda12") != plugin.npos;
  std::vector<std::string> found;
  for (const char* library : cuda12 ? kCuda12Libraries : kCuda13Libraries) {
    for (const std::string& root : host.plugin_roots()) {
      std::string path = std::filesystem::path(root) / "nvidia" / library;
      if (!IsFile(path)) continue;
      found.push_back(path);
      break;
    }
  }
  return found;
}

class Cuda : public Accelerator {
 public:
  std::string name() const override { return "cuda"; }

  StatusOr<Availability> Probe(const Host& host) const override {
    GpuInventory gpus = FindGpus(host);
    std::optional<std::string> mask = host.RawVariable(kCudaMask);
    VisibleGpus visible = ApplyCudaMask(mask, gpus.usable);
    Availability availability;
    availability.chips = gpus.chips;
    availability.device_count = visible.entries.size();

    bool narrowed = visible.entries.size() < gpus.usable.size() || !visible.why_short.empty();
    if (!gpus.usable.empty() && narrowed) {
      availability.problem = StrCat(
          "Of ", Counted(gpus.usable.size(), "GPU"), ", ",
          mask ? StrCat(kCudaMask, "=", mask->empty() ? "\"\"" : *mask) : "MIG mode", " leaves ",
          visible.entries.size(), visible.why_short.empty() ? "" : ": ", visible.why_short, ".");
      availability.hint = mask
                              ? StrCat("To use others, change or unset ", kCudaMask, ".")
                              : StrCat("Name an instance from `nvidia-smi -L` in ", kCudaMask, ".");
    } else if (!gpus.problem.ok()) {
      availability.problem = gpus.problem.message();
      if (!gpus.problem.hint().empty()) availability.hint = gpus.problem.hint();
    }
    return availability;
  }

  StatusOr<PluginSearch> plugin() const override {
    return PluginSearch{
        {},
        {"jax_plugins/xla_cuda13/xla_cuda_plugin.so", "jax_plugins/xla_cuda12/xla_cuda_plugin.so"},
        "pip install \"pjrt-bridge[cuda]\""};
  }

  // Every worker sees all the selected GPUs, so that cuda:LOCAL_RANK is its own.
  StatusOr<WorkerLayout> LayOutWorkers(const Host& host,
                                       const Selection& selection) const override {
    std::vector<std::string> visible =
        ApplyCudaMask(host.RawVariable(kCudaMask), FindGpus(host).usable).entries;
    Selection renumbered = selection;
    renumbered.devices = Iota(selection.devices.size());
    PJRT_BRIDGE_ASSIGN_OR_RETURN(WorkerLayout layout, Accelerator::LayOutWorkers(host, renumbered));
    if (selection.devices != Iota(visible.size())) {
      layout.import_environment[kCudaMask] = Join(Pick(visible, selection.devices));
    }
    return layout;
  }

  StatusOr<ClientSetup> SetUpClient(const Host& host, const ClientRequest& request) const override {
    ClientSetup setup;
    setup.libraries = PipLibraries(host, request.plugin);
    setup.options["platform_name"] = std::string("cuda");
    setup.options["preallocate"] = false;  // Else it takes 75% of a GPU that torch also needs.
    setup.options["visible_devices"] =
        std::vector<int64_t>(request.devices.begin(), request.devices.end());
    if (request.process_count > 1) {
      setup.options["node_id"] = int64_t{request.process_index};
      setup.options["num_nodes"] = int64_t{request.process_count};
    }
    return setup;
  }

  Status ExplainClientFailure(const Status& failure) const override {
    if (LoaderPid() == getpid()) return failure;
    return Status(failure.code(),
                  StrCat(failure.message(), "\nThe likely cause is a fork: process ", getpid(),
                         " was forked from process ", LoaderPid(),
                         ", and CUDA cannot start in the child of a process that has used it."),
                  "Start workers with pjrt_bridge.spawn, or fork before any library touches CUDA, "
                  "as torch.cuda.is_available() does.");
  }

  bool IsDriverNode(const std::string& path) const override {
    return StartsWith(path, "/dev/nvidia") || path == "/dev/dxg";
  }
};

}  // namespace

std::shared_ptr<const Accelerator> MakeCuda() { return std::make_shared<Cuda>(); }

}  // namespace pjrt_bridge::internal
