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

// nvmlProcessInfo_v2_t.
struct ProcessInfo {
  unsigned pid;
  unsigned long long memory;
  unsigned instance_ids[2];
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

std::vector<Handle> Devices(void* library) {
  std::vector<Handle> devices;
  unsigned count = 0;
  Succeeds(library, "nvmlDeviceGetCount_v2", &count);
  for (unsigned index = 0; index < count; ++index) {
    Handle device = nullptr;  // The count includes GPUs that this process may not open.
    if (Succeeds(library, "nvmlDeviceGetHandleByIndex_v2", index, &device)) {
      devices.push_back(device);
    }
  }
  return devices;
}

std::vector<Handle> MigInstances(void* library, Handle device) {
  std::vector<Handle> instances;
  unsigned slots = 0;
  Succeeds(library, "nvmlDeviceGetMaxMigDeviceCount", device, &slots);
  for (unsigned slot = 0; slot < slots; ++slot) {
    Handle instance = nullptr;
    if (Succeeds(library, "nvmlDeviceGetMigDeviceHandleByIndex", device, slot, &instance)) {
      instances.push_back(instance);
    }
  }
  return instances;
}

Gpu Describe(void* library, Handle device) {
  PciInfo pci = {};
  Succeeds(library, "nvmlDeviceGetPciInfo_v3", device, &pci);
  Gpu gpu{{TextOf(library, "nvmlDeviceGetName", device), Lower(pci.legacy_bus_id)},
          TextOf(library, "nvmlDeviceGetUUID", device),
          {}};
  for (Handle instance : MigInstances(library, device)) {
    gpu.mig_uuids.push_back(TextOf(library, "nvmlDeviceGetUUID", instance));
  }
  return gpu;
}

// Graphics contexts, such as a display server's, are in another list.
std::vector<int> ComputingOn(void* library, Handle device) {
  for (const char* function :
       {"nvmlDeviceGetComputeRunningProcesses_v2", "nvmlDeviceGetComputeRunningProcesses_v3"}) {
    std::vector<ProcessInfo> processes;
    // A call that has too little room fails, and says how much it needs.
    for (unsigned count = 16; count > processes.size();) {
      processes.resize(count *= 2);
      if (!Succeeds(library, function, device, &count, processes.data())) continue;
      std::vector<int> pids;
      for (unsigned index = 0; index < count; ++index) pids.push_back(processes[index].pid);
      return pids;
    }
  }
  return {};
}

// Calls `ask(library)` if NVML starts, and shuts it down again, which closes the driver's nodes.
template <typename Ask>
void WithNvml(const Host& host, Ask ask) {
  void* library = OpenLibrary(host);
  if (library == nullptr || !Succeeds(library, "nvmlInit_v2")) return;
  ask(library);
  Succeeds(library, "nvmlShutdown");
}

}  // namespace

GpuInventory QueryNvml(const Host& host) {
  GpuInventory gpus;
  WithNvml(host, [&gpus](void* library) {
    char release[96] = {};
    Succeeds(library, "nvmlSystemGetDriverVersion", +release, unsigned{sizeof release - 1});
    gpus.release = release;
    for (Handle device : Devices(library)) gpus.Add(Describe(library, device), OkStatus());
  });
  return gpus;
}

std::map<std::string, std::vector<int>> QueryNvmlUsers(const Host& host) {
  std::map<std::string, std::vector<int>> users;
  WithNvml(host, [&users](void* library) {
    for (Handle device : Devices(library)) {
      users[Describe(library, device).name()] = ComputingOn(library, device);
      for (Handle instance : MigInstances(library, device)) {
        users[TextOf(library, "nvmlDeviceGetUUID", instance)] = ComputingOn(library, instance);
      }
    }
  });
  return users;
}

}  // namespace pjrt_bridge::internal
