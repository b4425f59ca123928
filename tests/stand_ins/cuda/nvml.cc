// libnvidia-ml.so.1, as far as the CUDA plugin and torch call it. A handle is 1 more than its GPU.
#include <cstdint>

#include "machine.h"

namespace {

template <typename T>
int Give(T* out, int value) {
  *out = value;
  return 0;
}

}  // namespace

extern "C" {

int nvmlInit() { return 0; }
int nvmlInit_v2() { return 0; }
int nvmlShutdown() { return 0; }
const char* nvmlErrorString(int) { return "not supported by the stand-in"; }

int nvmlSystemGetDriverVersion(char* version, unsigned size) {
  std::snprintf(version, size, "%d.65.06", DriverRelease());
  return 0;
}

int nvmlDeviceGetCount_v2(unsigned* count) { return Give(count, GpuCount()); }

int nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, intptr_t* device) {
  return Give(device, std::strtol(bus_id + sizeof "0000", nullptr, 16) + 1);
}

int nvmlDeviceGetCurrPcieLinkGeneration(intptr_t, unsigned* number) { return Give(number, 4); }
int nvmlDeviceGetCurrPcieLinkWidth(intptr_t, unsigned* lanes) { return Give(lanes, 16); }

int nvmlDeviceGetNvLinkState(intptr_t, unsigned, int* active) { return Give(active, 0); }
int nvmlDeviceGetNvLinkCapability(intptr_t, unsigned, int, unsigned* has) { return Give(has, 0); }
int nvmlDeviceGetGpuFabricInfoV() { return 0; }
}
