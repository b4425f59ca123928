// libze_loader.so.1, as far as the SYCL runtime and the oneAPI plugin call it for a client whose
// GPUs hold data and run no kernel. Every call is synchronous. Level Zero's header is in no package
// of pip's, so each structure here is only the start of the real one.
//
// It has four devices, less those that the plain indices of ZE_AFFINITY_MASK leave out.
// A device's name ends in its index before the mask.
#include <sys/mman.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

namespace {

struct Header {
  int type;
  void* next;
};

struct DeviceProperties {
  Header header;
  uint32_t type, vendor, id, flags, subdevice, clock_rate;
  uint64_t largest_allocation;
  uint32_t contexts, priority, threads_per_unit, simd_width, units, subslices, slices;
  uint64_t timer_resolution;
  uint32_t timestamp_bits[2];
  uint8_t uuid[16];
  char name[256];
};

struct ComputeProperties {
  Header header;
  uint32_t group_sizes[4], group_counts[3], local_memory, subgroup_size_count, subgroup_size;
};

struct MemoryProperties {
  Header header;
  uint32_t flags, clock_rate, bus_width;
  uint64_t size;
};

struct AccessProperties {
  Header header;
  uint32_t to_host_memory, to_device_memory;
};

struct QueueGroupProperties {
  Header header;
  uint32_t flags;
  size_t largest_pattern;
  uint32_t queue_count;
};

struct CacheProperties {
  Header header;
  uint32_t flags;
  size_t size;
};

struct PciProperties {
  Header header;
  uint32_t domain, bus, device, function;
};

constexpr int kGpuCount = 4;
constexpr uint64_t kMemory = uint64_t{16} << 30;
constexpr uint32_t kGpu = 1, kIntel = 0x8086, kMax1550 = 0x0bd5, kComputesAndCopies = 3;

template <typename T, typename Value>
int Give(T* out, Value value) {
  if (out != nullptr) *out = (T)value;
  return 0;
}

int NewHandle(void** out) { return Give(out, new char); }

// A list of one, which the caller may only be counting.
template <typename T>
int GiveOne(uint32_t* count, T* out, T value) {
  if (out != nullptr) value.header = out->header;
  Give(out, value);
  return Give(count, 1);
}

int Allocate(size_t size, void** out) {
  return Give(out, mmap(nullptr, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
}

bool IsVisible(int gpu) {
  const char* mask = std::getenv("ZE_AFFINITY_MASK");
  if (mask == nullptr || *mask == '\0') return true;
  return ("," + std::string(mask) + ",").find("," + std::to_string(gpu) + ",") != std::string::npos;
}

}  // namespace

// A device's handle is 1 more than its index before the mask.
extern "C" {

int zeInit() { return 0; }

int zeDriverGet(uint32_t* count, intptr_t* drivers) {
  Give(drivers, 1);
  return Give(count, 1);
}

int zeDriverGetApiVersion(void*, uint32_t* version) { return Give(version, 1 << 16 | 6); }
int zeDriverGetProperties() { return 0; }
int zeDriverGetExtensionProperties(void*, uint32_t* count) { return Give(count, 0); }
int zelLoaderGetVersions(size_t* count) { return Give(count, 0); }
int zelLoaderTranslateHandle(int, void* handle, void** out) { return Give(out, handle); }

int zeDeviceGet(void*, uint32_t* count, intptr_t* devices) {
  *count = 0;
  for (int gpu = 0; gpu < kGpuCount; ++gpu) {
    if (!IsVisible(gpu)) continue;
    if (devices != nullptr) devices[*count] = gpu + 1;
    ++*count;
  }
  return 0;
}

int zeDeviceGetSubDevices(void*, uint32_t* count) { return Give(count, 0); }
int zeDeviceGetRootDevice(void*, void** root) { return Give(root, nullptr); }
int zeDeviceGetModuleProperties() { return 0; }
int zeDeviceCanAccessPeer(void*, void*, bool* can) { return Give(can, false); }
int zeDeviceGetImageProperties() { return 0; }

int zeDeviceGetProperties(intptr_t device, DeviceProperties* out) {
  *out = {out->header, kGpu, kIntel, kMax1550, 0, 0, 1600, kMemory, 64, 0, 8, 16, 8, 8, 8, 80};
  out->uuid[0] = device;
  std::snprintf(out->name, sizeof out->name, "Stand-in GPU %d", int(device - 1));
  return 0;
}

int zeDeviceGetComputeProperties(void*, ComputeProperties* out) {
  *out = {out->header, {1024, 1024, 1024, 1024}, {65535, 65535, 65535}, 65536, 1, 32};
  return 0;
}

int zeDevicePciGetPropertiesExt(intptr_t device, PciProperties* out) {
  return Give(out, PciProperties{out->header, 0, uint32_t(device), 0, 0});
}

int zeDeviceGetMemoryProperties(void*, uint32_t* count, MemoryProperties* out) {
  return GiveOne(count, out, {{}, 0, 1600, 1024, kMemory});
}

int zeDeviceGetMemoryAccessProperties(void*, AccessProperties* out) {
  return Give(out, AccessProperties{out->header, 1, 1});
}

int zeDeviceGetGlobalTimestamps(void*, uint64_t* on_host, uint64_t* on_device) {
  Give(on_host, 1);
  return Give(on_device, 1);
}

int zeDeviceGetCacheProperties(void*, uint32_t* count, CacheProperties* out) {
  return GiveOne(count, out, {{}, 0, 1 << 20});
}

int zeDeviceGetCommandQueueGroupProperties(void*, uint32_t* count, QueueGroupProperties* out) {
  return GiveOne(count, out, {{}, kComputesAndCopies, 128, 1});
}

// Memory.

int zeContextCreate(void*, void*, void** context) { return NewHandle(context); }
int zeContextDestroy() { return 0; }
int zeContextMakeMemoryResident() { return 0; }

int zeMemAllocDevice(void*, void*, size_t size, size_t, void*, void** out) {
  return Allocate(size, out);
}

int zeMemAllocHost(void*, void*, size_t size, size_t, void** out) { return Allocate(size, out); }
int zeMemGetAllocProperties() { return 0; }
int zeMemFree() { return 0; }

int zeCommandListAppendMemoryCopy(void*, void* to, const void* from, size_t size) {
  std::memmove(to, from, size);
  return 0;
}

// Queues, lists and events.

int zeCommandListCreate(void*, void*, void*, void** list) { return NewHandle(list); }
int zeCommandListCreateImmediate(void*, void*, void*, void** list) { return NewHandle(list); }
int zeCommandListAppendBarrier() { return 0; }
int zeCommandListAppendEventReset() { return 0; }
int zeCommandListAppendSignalEvent() { return 0; }
int zeCommandListAppendWaitOnEvents() { return 0; }
int zeCommandListDestroy() { return 0; }
int zeCommandListHostSynchronize() { return 0; }
int zeEventPoolCreate(void*, void*, uint32_t, void*, void** pool) { return NewHandle(pool); }
int zeEventPoolDestroy() { return 0; }
int zeEventCreate(void*, void*, void** event) { return NewHandle(event); }
int zeEventDestroy() { return 0; }
int zeEventHostReset() { return 0; }
int zeEventHostSignal() { return 0; }
int zeEventHostSynchronize() { return 0; }
int zeEventQueryStatus() { return 0; }
}
