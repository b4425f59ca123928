// NVML for a host with FAKE_NVML_GPUS GPUs, the first of them cut into FAKE_NVML_MIG instances.
#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace {

constexpr int kNotFound = 6;
constexpr uintptr_t kFirstInstance = 100;

unsigned Count(const char* variable) {
  const char* text = std::getenv(variable);
  return text == nullptr ? 0 : std::atoi(text);
}

}  // namespace

extern "C" {

int nvmlInit_v2() { return 0; }
int nvmlShutdown() { return 0; }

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

int nvmlDeviceGetMaxMigDeviceCount(uintptr_t, unsigned* count) {
  *count = 7;
  return 0;
}

int nvmlDeviceGetMigDeviceHandleByIndex(uintptr_t device, unsigned slot, uintptr_t* instance) {
  *instance = kFirstInstance + slot;
  return device == 0 && slot < Count("FAKE_NVML_MIG") ? 0 : kNotFound;
}
}
