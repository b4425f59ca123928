#include "discovery/tpu/torch_tpu.h"

#include "base/files.h"
#include "base/text.h"

namespace pjrt_bridge::internal {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "torch_tpu-";  // Before the version, in its .dist-info's name.

std::vector<fs::path> InstalledPackages(const Host& host) {
  std::vector<fs::path> found;
  for (const std::string& root : host.plugin_roots()) {
    for (const std::string& entry : Host({}, {}).List(root)) {
      if (fs::path(entry).extension() == ".dist-info") found.push_back(fs::path(root) / entry);
    }
  }
  return found;
}

bool IsTorchTpu(const fs::path& package) { return StartsWith(package.stem().string(), kPrefix); }

}  // namespace

std::optional<std::string> TorchTpuVersion(const Host& host) {
  for (const fs::path& package : InstalledPackages(host)) {
    if (IsTorchTpu(package)) return package.stem().string().substr(kPrefix.size());
  }
  return std::nullopt;
}

bool IsOnlyTorchBackend(const Host& host) {
  for (const fs::path& package : InstalledPackages(host)) {
    std::string groups = ReadFile(package / "entry_points.txt").value_or("");
    if (groups.find("[torch.backends]") != groups.npos && !IsTorchTpu(package)) return false;
  }
  return true;
}

bool TorchTpuIgnoresMegascalePort(const Host& host) { return TorchTpuVersion(host) == "0.2.0"; }

std::vector<std::string> TorchTpuImports(const Host& host) {
  if (!TorchTpuVersion(host)) return {};
  if (host.RawVariable(kTorchAutoload).value_or("1") != "1") return {"torch_tpu"};
  return {"torch_tpu", "torch"};
}

EnvironmentChanges TorchTpuMesh(const std::optional<std::string>& process_bounds,
                                const std::optional<std::string>& addresses) {
  return {{"TORCH_TPU_TOPOLOGY", process_bounds}, {kTorchTpuAddresses, addresses}};
}

void ProfileTorchTpu(const Host& host, const TpuInventory& tpus, AcceleratorProfile& profile) {
  std::optional<std::string> version = TorchTpuVersion(host);
  if (!version) return;
  std::string& fact = profile.facts["TorchTPU"] = *version;
  profile.variables.push_back(kTorchAutoload);
  if (tpus.visible.empty()) return;
  if (!StartsWith(tpus.visible[0].node, "/dev/vfio/")) {
    fact += ", which cannot use these chips: it looks only for /dev/vfio nodes";
    return;
  }
  profile.torch_device = "tpu";
  profile.torch_backend = "tpu_dist";
}

}  // namespace pjrt_bridge::internal
