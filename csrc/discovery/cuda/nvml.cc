// NVML does not initialise CUDA, so a child forked after these calls can still use it.
#include "base/libraries.h"
#include "base/text.h"
#include "discovery/cuda/gpus.h"

namespace pjrt_bridge::internal {
namespace {

using Handle = void*;

// nvmlPciInfo_t.
struct PciInfo {
  char legacy_bus_id[16];
  unsigned numbers[5];
  char bus_id[32];
};

void* OpenLibrary(const Host& host) {
  std::vector<std::string> paths = {
      host.described() ? host.Locate("/usr/lib/libnvidia-ml.so.1") : "libnvidia-ml.so.1",
      host.Locate("/usr/lib/wsl/lib/libnvidia-ml.so.1")};
  for (const std::string& path : paths) {
    if (void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL)) return library;
  }
  return nullptr;
}

std::string TextOf(void* library, const char* function, Handle device) {
  char text[128] = {};
  return Succeeds(library, function, device, +text, unsigned{sizeof text - 1}) ? text : "";
}

Gpu Describe(void* library, Handle device) {
  PciInfo pci = {};
  Succeeds(library, "nvmlDeviceGetPciInfo_v3", device, &pci);
  Gpu gpu{{TextOf(library, "nvmlDeviceGetName", device), Lower(pci.legacy_bus_id)},
          TextOf(library, "nvmlDeviceGetUUID", device),
          {}};
  unsigned slots = 0;
  Succeeds(library, "nvmlDeviceGetMaxMigDeviceCount", device, &slots);
  for (unsigned slot = 0; slot < slots; ++slot) {
    Handle instance = nullptr;
    if (Succeeds(library, "nvmlDeviceGetMigDeviceHandleByIndex", device, slot, &instance)) {
      gpu.mig_uuids.push_back(TextOf(library, "nvmlDeviceGetUUID", instance));
    }
  }
  return gpu;
}

}  // namespace

GpuInventory QueryNvml(const Host& host) {
  void* library = OpenLibrary(host);
  if (library == nullptr || !Succeeds(library, "nvmlInit_v2")) return {};
  GpuInventory gpus;
  char release[96] = {};
  Succeeds(library, "nvmlSystemGetDriverVersion", +release, unsigned{sizeof release - 1});
  gpus.release = release;
  unsigned count = 0;
  Succeeds(library, "nvmlDeviceGetCount_v2", &count);
  for (unsigned index = 0; index < count; ++index) {
    Handle device = nullptr;  // The count includes GPUs that this process may not open.
    if (Succeeds(library, "nvmlDeviceGetHandleByIndex_v2", index, &device)) {
      gpus.usable.push_back(Describe(library, device));
      gpus.chips.push_back(gpus.usable.back().chip);
    }
  }
  Succeeds(library, "nvmlShutdown");
  return gpus;
}

}  // namespace pjrt_bridge::internal
