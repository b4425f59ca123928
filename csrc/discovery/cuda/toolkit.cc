#include "discovery/cuda/toolkit.h"

#include "base/libraries.h"
#include "base/text.h"
#include "discovery/cuda/driver.h"
#include "discovery/plugin_search.h"

namespace pjrt_bridge::internal {
namespace {

struct Toolkit {
  int major;
  const char* extra;
  // Under site-packages/nvidia, each after those that it depends on.
  const char* libraries[12];

  std::string Directory() const { return StrCat("xla_cuda", major); }
  std::string Plugin() const { return StrCat("jax_plugins/", Directory(), "/xla_cuda_plugin.so"); }
  std::string InstallCommand() const { return StrCat("pip install \"pjrt-bridge[", extra, "]\""); }
};

constexpr Toolkit kCuda13 = {
    13,
    "cuda",
    {"cu13/lib/libcudart.so.13", "cu13/lib/libnvJitLink.so.13", "cu13/lib/libnvrtc.so.13",
     "cu13/lib/libcublasLt.so.13", "cu13/lib/libcublas.so.13", "nccl/lib/libnccl.so.2",
     "cu13/lib/libcupti.so.13", "cu13/lib/libcusparse.so.12", "cu13/lib/libcusolver.so.12",
     "cu13/lib/libcufft.so.12", "nvshmem/lib/libnvshmem_host.so.3", "cudnn/lib/libcudnn.so.9"}};
constexpr Toolkit kCuda12 = {
    12,
    "cuda12",
    {"cuda_runtime/lib/libcudart.so.12", "nvjitlink/lib/libnvJitLink.so.12",
     "cuda_nvrtc/lib/libnvrtc.so.12", "cublas/lib/libcublasLt.so.12", "cublas/lib/libcublas.so.12",
     "nccl/lib/libnccl.so.2", "cuda_cupti/lib/libcupti.so.12", "cusparse/lib/libcusparse.so.12",
     "cusolver/lib/libcusolver.so.11", "cufft/lib/libcufft.so.11",
     "nvshmem/lib/libnvshmem_host.so.3", "cudnn/lib/libcudnn.so.9"}};

constexpr int kFirstCuda13Release = 580;
// NVIDIA's PCI device ids rise with each architecture. Turing, which is compute capability 7.5 and
// the oldest that CUDA 13 runs on, begins here.
constexpr char kFirstTuringId[] = "0x1e00";

// Null for a plugin from anywhere but the two packages.
const Toolkit* ToolkitOf(const std::string& plugin) {
  for (const Toolkit* toolkit : {&kCuda13, &kCuda12}) {
    if (plugin.find(toolkit->Directory()) != plugin.npos) return toolkit;
  }
  return nullptr;
}

// Why this host cannot run CUDA 13; empty if it can, or does not tell.
std::string ObstacleToCuda13(const Host& host, const GpuInventory& gpus) {
  std::string release = DriverRelease(host, gpus);
  if (ParseInteger(Split(release, '.')[0]).value_or(kFirstCuda13Release) < kFirstCuda13Release) {
    return StrCat("CUDA 13 needs driver ", kFirstCuda13Release, ", and this host has ", release);
  }
  for (const Gpu& gpu : gpus.usable) {
    std::string id = host.Read(StrCat("/sys/bus/pci/devices/", gpu.chip.address, "/device"));
    if (id.empty() || id >= kFirstTuringId) continue;
    return StrCat("CUDA 13 needs compute capability 7.5, and the ", gpu.chip.kind, " is older");
  }
  return "";
}

// The build that shares the installed torch's NCCL and cuDNN; null if torch has no CUDA.
const Toolkit* ToolkitOfTorch(const Host& host) {
  std::string version = TorchBuiltFor(host, "cuda");
  return StartsWith(version, "13.") ? &kCuda13 : StartsWith(version, "12.") ? &kCuda12 : nullptr;
}

std::string AdviceForTorch(const Toolkit& fitting) {
  const Toolkit& other = &fitting == &kCuda13 ? kCuda12 : kCuda13;
  return StrCat("The installed torch is built for CUDA ", fitting.major, ", which the ",
                fitting.extra, " extra fits. The ", other.extra,
                " extra would overwrite its NCCL and cuDNN.");
}

std::string InstallHint(const Toolkit& toolkit) {
  return StrCat("Run `", toolkit.InstallCommand(), "`");
}

Status Cuda13Unusable(const Host& host, const std::string& obstacle) {
  bool torch_clashes = ToolkitOfTorch(host) == &kCuda13;
  return FailedPreconditionError(
      StrCat("Cannot use the installed plugin: ", obstacle, "."),
      StrCat(InstallHint(kCuda12), torch_clashes ? " beside a CUDA 12 build of torch" : "",
             ", or move to a driver and GPUs that run CUDA 13."));
}

}  // namespace

PluginSearch CudaPluginSearch(const Host& host, const GpuInventory& gpus) {
  std::string obstacle = ObstacleToCuda13(host, gpus);
  const Toolkit* of_torch = ToolkitOfTorch(host);
  bool older = !obstacle.empty() || of_torch == &kCuda12;
  const Toolkit &first = older ? kCuda12 : kCuda13, &second = older ? kCuda13 : kCuda12;
  std::string advice = obstacle.empty() ? "" : obstacle + ".";
  if (of_torch == &first) advice = Trim(StrCat(advice, " ", AdviceForTorch(first)));
  if (of_torch == &second) advice += " The installed torch is built for CUDA 13: replace it too.";
  return {{}, {first.Plugin(), second.Plugin()}, first.InstallCommand(), advice};
}

Status ForecastToolkit(const Host& host, const GpuInventory& gpus, const std::string& plugin) {
  std::string obstacle = ToolkitOf(plugin) == &kCuda13 ? ObstacleToCuda13(host, gpus) : "";
  return obstacle.empty() ? OkStatus() : Cuda13Unusable(host, obstacle);
}

Status LoadToolkit(const Host& host, const std::string& plugin, CompilerTraits& traits) {
  const Toolkit* known = ToolkitOf(plugin);
  if (known == &kCuda13 && NewestCudaOfLibrary().value_or(13) < 13) {
    return Cuda13Unusable(
        host, StrCat("CUDA 13 needs driver ", kFirstCuda13Release, ", and this host's is older"));
  }
  const Toolkit& toolkit = known != nullptr ? *known : kCuda13;
  for (const char* library : toolkit.libraries) {
    if (auto path = FindUnderRoots(host, StrCat("nvidia/", library))) CanLoad(*path);
  }

  std::string install = InstallHint(toolkit);
  traits.remedies = {
      {"libdevice", StrCat(install,
                           ", which brings libdevice, or name a CUDA toolkit with "
                           "XLA_FLAGS=--xla_gpu_cuda_data_dir=/path/to/cuda.")},
      {"dnn_support",
       StrCat(install, ", which brings cuDNN, or add its directory to LD_LIBRARY_PATH.")},
      {"PTX compilation provider",
       StrCat(install, ", which brings a PTX compiler, or put a CUDA toolkit's ptxas on PATH.")}};
  std::string blas = StrCat("libcublas.so.", toolkit.major);
  if (known == nullptr || CanLoad(blas)) return OkStatus();
  traits.refusals.push_back(
      {{"dot", "einsum", "conv", "cholesky", "triangular_solve", "custom_call"},
       FailedPreconditionError(
           StrCat("Cannot compile matrix products without cuBLAS: ", dlerror(), "."),
           StrCat(install, ", or add the directory of ", blas, " to LD_LIBRARY_PATH."))});
  return OkStatus();
}

std::optional<Status> BlameMissingDriverLibrary(const Status& failure) {
  for (auto [library, name] : {std::pair("libcuda.so.1", "the driver's library"),
                               std::pair("libnvidia-ml.so.1", "NVML")}) {
    if (CanLoad(library)) continue;
    return Status(failure.code(),
                  StrCat(failure.message(), "\nThe plugin needs ", name, " (", library,
                         "), which cannot be loaded."),
                  "It comes with NVIDIA's driver. Install the whole driver, or add its directory "
                  "to LD_LIBRARY_PATH. A container needs --gpus and "
                  "NVIDIA_DRIVER_CAPABILITIES=compute,utility.");
  }
  return std::nullopt;
}

void ProfileToolkit(const Host& host, const GpuInventory& gpus, AcceleratorProfile& profile) {
  profile.facts["driver"] = DriverRelease(host, gpus);
  const Toolkit* of_torch = ToolkitOfTorch(host);
  if (of_torch == nullptr) return;
  profile.facts["torch"] = AdviceForTorch(*of_torch);
  std::vector<std::string> clashing;
  for (const char* library : {"nccl", "cudnn"}) {
    for (const Toolkit* toolkit : {&kCuda12, &kCuda13}) {
      std::string package = StrCat("nvidia-", library, "-cu", toolkit->major);
      if (toolkit != of_torch && IsInstalled(host, package)) clashing.push_back(package);
    }
  }
  if (clashing.empty()) return;
  profile.conflict = FailedPreconditionError(
      StrCat("torch is built for CUDA ", of_torch->major, ", and its libraries install to the ",
             "same files as ", Join(clashing, " and "), "."),
      StrCat("Make a new environment with torch and `", of_torch->InstallCommand(), "`."));
}

}  // namespace pjrt_bridge::internal
