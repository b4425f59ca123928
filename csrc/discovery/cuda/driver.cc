#include "discovery/cuda/driver.h"

#include "base/libraries.h"
#include "base/text.h"

namespace pjrt_bridge::internal {
namespace {

constexpr char kLibrary[] = "libcuda.so.1";

}  // namespace

std::string DriverRelease(const Host& host, const GpuInventory& gpus) {
  // "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release Build ..."
  std::string line = FieldOf(host.Read("/proc/driver/nvidia/version"), "NVRM version");
  for (const std::string& word : Split(line, ' ')) {
    size_t dot = word.find('.');
    if (dot != word.npos && IsDigits(word.substr(0, dot))) return word;
  }
  std::string module = host.Read("/sys/module/nvidia/version");
  return module.empty() ? gpus.release : module;
}

std::optional<int> NewestCudaOfLibrary() {
  void* library = dlopen(kLibrary, RTLD_LAZY | RTLD_LOCAL);
  int version = 0;
  if (library == nullptr || !Succeeds(library, "cuDriverGetVersion", &version)) return std::nullopt;
  return version / 1000;
}

std::optional<std::vector<std::string>> AddressesInDriver() {
  void* library = dlopen(kLibrary, RTLD_LAZY | RTLD_NOLOAD);
  int count = 0;  // Until cuInit, asking for it fails and changes nothing.
  if (library == nullptr || !Succeeds(library, "cuDeviceGetCount", &count) || count == 0) {
    return std::nullopt;
  }
  std::vector<std::string> addresses;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    int device = 0;
    char address[32] = {};
    Succeeds(library, "cuDeviceGet", &device, ordinal);
    Succeeds(library, "cuDeviceGetPCIBusId", +address, int{sizeof address - 1}, device);
    addresses.push_back(Lower(address));
  }
  return addresses;
}

}  // namespace pjrt_bridge::internal
