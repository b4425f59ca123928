// The calls of CUDA's runtime with which torch makes, copies and shares tensors, over the stand-in
// driver. It is preloaded, so the runtime that torch links still has every other name.
//
// Device memory is a memory file, which lets another process map it. Besides the driver's events,
// it logs "free", and "map" for memory that it takes from another process.
#include <cuda.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <mutex>
#include <string>

#include "machine.h"

namespace {

// The start of cudaDeviceProp, which is the same in CUDA 12 and 13.
struct Properties {
  char name[256];
  char identifiers[32];
  size_t memory;
  char limits[64];
  int major, minor;
  size_t alignments[2];
  int counts[3];  // The multiprocessors' is the second in CUDA 12, and the first in 13.
};

struct Allocation {
  pid_t owner;
  int file, device;
  size_t size;
};

union IpcHandle {
  Allocation allocation;
  char bytes[64];
};

std::mutex mutex;
std::map<void*, Allocation>& allocations = *new std::map<void*, Allocation>();
thread_local int current = 0;

template <typename T, typename Value>
int Give(T* out, Value value) {
  if (out != nullptr) *out = (T)value;
  return 0;
}

int GpuOf(int device) {
  char bus_id[32];
  cuDeviceGetPCIBusId(bus_id, sizeof bus_id, device);
  return std::strtol(bus_id + sizeof "0000", nullptr, 16);
}

int Map(void** address, int file, const Allocation& allocation, const char* event) {
  *address = mmap(nullptr, allocation.size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (*address == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  Log(event, GpuOf(current));
  std::lock_guard lock(mutex);
  allocations[*address] = allocation;
  return 0;
}

}  // namespace

extern "C" {

// Devices. The runtime's codes for these errors are the driver's.

int cudaGetDeviceCount(int* count) {
  CUresult started = cuInit(0);
  return started == CUDA_SUCCESS ? cuDeviceGetCount(count) : started;
}

int cudaGetDevice(int* device) { return Give(device, current); }

int cudaSetDevice(int ordinal) {
  CUdevice device;
  CUcontext context;
  cuInit(0);
  if (CUresult failure = cuDeviceGet(&device, ordinal)) return failure;
  current = ordinal;
  return cuDevicePrimaryCtxRetain(&context, device);
}

int cudaGetDeviceProperties(Properties* properties, int device) {
  *properties = {"Stand-in GPU", {}, 0, {}, 8, 0, {512, 32}, {108, 108, 1}};
  return cuDeviceTotalMem(&properties->memory, device);
}

int cudaGetDeviceProperties_v2(Properties* properties, int device) {
  return cudaGetDeviceProperties(properties, device);
}

int cudaDeviceGetAttribute(int* value, CUdevice_attribute attribute, int device) {
  return cuDeviceGetAttribute(value, attribute, device);
}

int cudaDriverGetVersion(int* version) { return cuDriverGetVersion(version); }
int cudaDeviceCanAccessPeer(int* can) { return Give(can, 0); }
int cudaDeviceSynchronize() { return 0; }
int cudaGetLastError() { return 0; }
int cudaPeekAtLastError() { return 0; }
int cudaThreadExchangeStreamCaptureMode() { return 0; }

// Some builds of torch look the driver's functions up through the runtime.
int cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long, int* found) {
  *function = dlsym(RTLD_DEFAULT, name);
  return Give(found, *function == nullptr);
}

int cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                     unsigned long long flags, int* found) {
  return cudaGetDriverEntryPoint(name, function, flags, found);
}

// Memory.

int cudaMalloc(void** address, size_t size) {
  int file = memfd_create("gpu", MFD_CLOEXEC);
  if (ftruncate(file, size) != 0) return CUDA_ERROR_OUT_OF_MEMORY;
  return Map(address, file, {getpid(), file, current, size}, "memory");
}

int cudaFree(void* address) {
  std::lock_guard lock(mutex);
  auto freed = allocations.extract(address);
  if (freed.empty()) return 0;
  munmap(address, freed.mapped().size);
  if (freed.mapped().owner != getpid()) return 0;
  Log("free", GpuOf(freed.mapped().device));
  return close(freed.mapped().file);
}

int cudaIpcGetMemHandle(IpcHandle* handle, void* address) {
  std::lock_guard lock(mutex);
  *handle = {};
  handle->allocation = allocations.at(address);
  return 0;
}

int cudaIpcOpenMemHandle(void** address, IpcHandle handle, unsigned) {
  const Allocation& shared = handle.allocation;
  std::string path = "/proc/" + std::to_string(shared.owner) + "/fd/" + std::to_string(shared.file);
  int file = open(path.c_str(), O_RDWR);
  int failure = Map(address, file, shared, "map");
  close(file);
  return failure;
}

int cudaIpcCloseMemHandle(void* address) { return cudaFree(address); }
int cudaMemGetInfo(size_t* free, size_t* total) { return cuMemGetInfo(free, total); }
int cudaHostAlloc(void** address, size_t size, unsigned) {
  return cuMemHostAlloc(address, size, 0);
}
int cudaFreeHost(void*) { return 0; }

// The first attribute is the kind of memory, where 0 is that which CUDA does not know.
int cudaPointerGetAttributes(int* attributes, void*) { return Give(attributes, 0); }

int cudaMemcpy(void* to, const void* from, size_t size) {
  std::memmove(to, from, size);
  return 0;
}

int cudaMemcpyAsync(void* to, const void* from, size_t size) { return cudaMemcpy(to, from, size); }

int cudaMemcpyPeerAsync(void* to, int, const void* from, int, size_t size) {
  return cudaMemcpy(to, from, size);
}

int cudaMemsetAsync(void* to, int value, size_t size) {
  std::memset(to, value, size);
  return 0;
}

// Streams and events.

int cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return cuCtxGetStreamPriorityRange(least, greatest);
}

int cudaStreamCreateWithPriority(CUstream* stream) { return cuStreamCreate(stream, 0); }
int cudaStreamIsCapturing(CUstream, int* status) { return Give(status, 0); }
int cudaStreamGetCaptureInfo(CUstream, int* status) { return Give(status, 0); }
int cudaStreamGetCaptureInfo_v2(CUstream, int* status) { return Give(status, 0); }
int cudaStreamSynchronize() { return 0; }
int cudaStreamWaitEvent() { return 0; }
int cudaEventCreateWithFlags(CUevent* event) { return cuEventCreate(event, 0); }
int cudaIpcOpenEventHandle(CUevent* event) { return cuEventCreate(event, 0); }
int cudaIpcGetEventHandle(IpcHandle* handle) { return Give(handle, IpcHandle{}); }
int cudaEventDestroy() { return 0; }
int cudaEventQuery() { return 0; }
int cudaEventRecord() { return 0; }
int cudaEventRecordWithFlags() { return 0; }
int cudaEventSynchronize() { return 0; }

// Kernels, which do nothing. A launch is skipped if pushing its configuration fails.

unsigned __cudaPushCallConfiguration() { return 1; }
}
