// NVML for a host with FAKE_NVML_GPUS GPUs, the first of them cut into FAKE_NVML_MIG instances.
// The pids that compute on each are in the described host's file nvml/UUID. Like the real one, it
// keeps the control node open until it is shut down.
#include <fcntl.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>

namespace {

constexpr int kNotFound = 6, kInsufficientSize = 7;
constexpr uintptr_t kFirstInstance = 100;

unsigned Count(const char* variable) {
  const char* text = std::getenv(variable);
  return text == nullptr ? 0 : std::atoi(text);
}

std::string Locate(const std::string& path) { return std::getenv("PJRT_BRIDGE_SYSROOT") + path; }

struct ProcessInfo {
  unsigned pid;
  unsigned long long memory;
  unsigned gpu_instance, compute_instance;
};

int control = -1;

}  // namespace

extern "C" {

int nvmlInit_v2() {
  control = open(Locate("/dev/nvidiactl").c_str(), O_RDONLY | O_CLOEXEC);
  return 0;
}

int nvmlShutdown() {
  close(control);
  return 0;
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = Count("FAKE_NVML_GPUS");
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t* device) {
  *device = index;
  return 0;
}

int nvmlDeviceGetName(uintptr_t, char* name, unsigned size) {
  std::snprintf(name, size, "NVML GPU");
  return 0;
}

int nvmlDeviceGetUUID(uintptr_t device, char* uuid, unsigned size) {
  std::snprintf(uuid, size, "%s-%03u", device < kFirstInstance ? "GPU" : "MIG", unsigned(device));
  return 0;
}

// The structure begins with the address, as text.
int nvmlDeviceGetPciInfo_v3(uintptr_t device, char* info) {
  std::snprintf(info, 16, "0000:%02X:00.0", unsigned(device));
  return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(uintptr_t device, unsigned* count, ProcessInfo* infos) {
  char uuid[32];
  nvmlDeviceGetUUID(device, uuid, sizeof uuid);
  std::ifstream file(Locate("/nvml/") + uuid);
  unsigned room = *count, pid;
  for (*count = 0; file >> pid; ++*count) {
    if (*count < room) infos[*count] = {pid, 1 << 30, ~0u, ~0u};
  }
  return *count > room ? kInsufficientSize : 0;
}

int nvmlDeviceGetMaxMigDeviceCount(uintptr_t, unsigned* count) {
  *count = 7;
  return 0;
}

int nvmlDeviceGetMigDeviceHandleByIndex(uintptr_t device, unsigned slot, uintptr_t* instance) {
  *instance = kFirstInstance + slot;
  return device == 0 && slot < Count("FAKE_NVML_MIG") ? 0 : kNotFound;
}
}
