// libcuda.so.1 for GPUs that hold data and run no kernel. Every call is synchronous.
//
// Like the real driver, it reads CUDA_VISIBLE_DEVICES once, in cuInit, opens /dev/nvidiactl there,
// and does not work in a child of the process that did so. It logs each "init", "context" and
// "memory", with the GPU's index before the mask.
#include <cuda.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <sstream>
#include <string>
#include <vector>

#include "machine.h"

namespace {

constexpr size_t kMemory = size_t{16} << 30, kGranule = 2 << 20;

struct Range {
  size_t size;
  CUmemorytype type;
  int device;
};

std::mutex mutex;
pid_t owner = 0;
std::vector<int>& visible = *new std::vector<int>();
std::map<CUdeviceptr, Range>& ranges = *new std::map<CUdeviceptr, Range>();
thread_local CUcontext current = nullptr;

std::vector<int> ReadMask() {
  std::vector<int> gpus;
  const char* mask = std::getenv("CUDA_VISIBLE_DEVICES");
  while (mask == nullptr && int(gpus.size()) < GpuCount()) gpus.push_back(gpus.size());
  std::istringstream entries(mask == nullptr ? "" : mask);
  for (std::string entry; std::getline(entries, entry, ',');) {
    int gpu = -1;
    if (std::sscanf(entry.c_str(), "GPU-9e8d%1d", &gpu) != 1)
      std::sscanf(entry.c_str(), "%d", &gpu);
    if (gpu < 0 || gpu >= GpuCount()) break;
    if (std::count(gpus.begin(), gpus.end(), gpu)) return {};
    gpus.push_back(gpu);
  }
  return gpus;
}

CUresult State() {
  if (owner != getpid()) return CUDA_ERROR_NOT_INITIALIZED;
  return visible.empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

template <typename T, typename Value>
CUresult Give(T* out, Value value) {
  if (out != nullptr) *out = (T)value;
  return State();
}

// A context's handle is 1 more than its device.
int DeviceOf(CUcontext context) { return reinterpret_cast<intptr_t>(context) - 1; }

template <typename Handle>
CUresult NewHandle(Handle* out) {
  return Give(out, new CUcontext(current));
}

template <typename Pointer>
CUresult Allocate(Pointer* out, size_t size, CUmemorytype type) {
  char* start = static_cast<char*>(mmap(nullptr, size + kGranule, PROT_READ | PROT_WRITE,
                                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  if (start == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  CUdeviceptr aligned = (reinterpret_cast<CUdeviceptr>(start) / kGranule + 1) * kGranule;
  std::lock_guard lock(mutex);
  ranges[aligned] = {size, type, DeviceOf(current)};
  return Give(out, aligned);
}

template <typename To, typename From>
CUresult Copy(To to, From from, size_t size) {
  std::memmove((void*)to, (const void*)from, size);
  return State();
}

int Attribute(CUdevice_attribute attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return 8;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return 108;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR:
      return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z:
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH:
      return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
      return 2048;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
      return INT32_MAX;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR:
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
      return 65536;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE:
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
      return 1 << 20;
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
      return 1;
    default:
      return 0;
  }
}

}  // namespace

// The process and its devices.

CUresult cuInit(unsigned) {
  std::lock_guard lock(mutex);
  if (owner == 0) {
    owner = getpid();
    visible = ReadMask();
    const char* root = std::getenv("PJRT_BRIDGE_SYSROOT");
    if (root != nullptr) open((std::string(root) + "/dev/nvidiactl").c_str(), O_RDWR | O_CLOEXEC);
    Log("init", -1);
  }
  return State();
}

CUresult cuDriverGetVersion(int* version) {
  *version = NewestCuda();
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  *name = error == CUDA_ERROR_NOT_INITIALIZED ? "CUDA_ERROR_NOT_INITIALIZED"
          : error == CUDA_ERROR_NO_DEVICE     ? "CUDA_ERROR_NO_DEVICE"
                                              : "CUDA_ERROR_NOT_SUPPORTED";
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) { return cuGetErrorName(error, text); }
CUresult cuDeviceGetCount(int* count) { return Give(count, visible.size()); }

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  if (State() == CUDA_SUCCESS && size_t(ordinal) >= visible.size())
    return CUDA_ERROR_INVALID_DEVICE;
  return Give(device, ordinal);
}

CUresult cuDeviceGetName(char* name, int size, CUdevice) {
  std::snprintf(name, size, "Stand-in GPU");
  return State();
}

CUresult cuDeviceGetPCIBusId(char* text, int size, CUdevice device) {
  WriteBusId(visible.at(device), text, size);
  return State();
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  std::memset(uuid->bytes, visible.at(device) + 1, sizeof uuid->bytes);
  return State();
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  return Give(value, Attribute(attribute));
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return Give(bytes, kMemory); }
CUresult cuDeviceCanAccessPeer(int* can, CUdevice, CUdevice) { return Give(can, 1); }

// Contexts.

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  Log("context", visible.at(device));
  return Give(context, intptr_t{device + 1});
}

CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned* flags, int* active) {
  *flags = 0;
  return Give(active, 0);
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice, unsigned) { return State(); }
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return State(); }
CUresult cuCtxSetCurrent(CUcontext context) { return Give(&current, context); }
CUresult cuCtxGetCurrent(CUcontext* context) { return Give(context, current); }
CUresult cuCtxGetDevice(CUdevice* device) { return Give(device, DeviceOf(current)); }
CUresult cuCtxSynchronize() { return State(); }
CUresult cuCtxEnablePeerAccess(CUcontext, unsigned) { return State(); }

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  Give(least, 0);
  return Give(greatest, -1);
}

// Memory.

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  *free = kMemory;
  return Give(total, kMemory);
}

CUresult cuMemGetAllocationGranularity(size_t* size, const CUmemAllocationProp*,
                                       CUmemAllocationGranularity_flags) {
  return Give(size, kGranule);
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t size, size_t, CUdeviceptr,
                             unsigned long long) {
  return Allocate(address, size, CU_MEMORYTYPE_DEVICE);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t,
                     const CUmemAllocationProp* properties, unsigned long long) {
  Log("memory", visible.at(properties->location.id));
  return NewHandle(handle);
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t size) {
  Log("memory", visible.at(DeviceOf(current)));
  return Allocate(address, size, CU_MEMORYTYPE_DEVICE);
}

CUresult cuMemHostAlloc(void** address, size_t size, unsigned) {
  return Allocate(address, size, CU_MEMORYTYPE_HOST);
}

CUresult cuMemMap(CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, unsigned long long) {
  return State();
}

CUresult cuMemSetAccess(CUdeviceptr, size_t, const CUmemAccessDesc*, size_t) { return State(); }
CUresult cuMemUnmap(CUdeviceptr, size_t) { return State(); }
CUresult cuMemRelease(CUmemGenericAllocationHandle) { return State(); }
CUresult cuMemAddressFree(CUdeviceptr, size_t) { return State(); }
CUresult cuMemFree(CUdeviceptr) { return State(); }
CUresult cuMemFreeHost(void*) { return State(); }
CUresult cuMemHostRegister(void*, size_t, unsigned) { return State(); }
CUresult cuMemHostUnregister(void*) { return State(); }

CUresult cuPointerGetAttribute(void* out, CUpointer_attribute attribute, CUdeviceptr address) {
  std::lock_guard lock(mutex);
  auto after = ranges.upper_bound(address);
  if (after == ranges.begin()) return CUDA_ERROR_INVALID_VALUE;
  auto& [start, range] = *std::prev(after);
  if (address >= start + range.size) return CUDA_ERROR_INVALID_VALUE;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return Give(static_cast<unsigned*>(out), range.type);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return Give(static_cast<CUdeviceptr*>(out), start);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
      return Give(static_cast<size_t*>(out), range.size);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return Give(static_cast<int*>(out), range.device);
    case CU_POINTER_ATTRIBUTE_CONTEXT:
      return Give(static_cast<CUcontext*>(out), intptr_t{range.device + 1});
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
      return Give(static_cast<bool*>(out), false);
    default:
      return CUDA_ERROR_NOT_SUPPORTED;
  }
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* attributes, void** out,
                                CUdeviceptr address) {
  for (unsigned n = 0; n < count; ++n) cuPointerGetAttribute(out[n], attributes[n], address);
  return State();
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream) {
  return Copy(to, from, size);
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream) {
  return Copy(to, from, size);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream) {
  return Copy(to, from, size);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t size) {
  return Copy(to, from, size);
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) { return Copy(to, from, size); }

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream) {
  std::fill_n(reinterpret_cast<unsigned char*>(to), count, value);
  return State();
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream) {
  std::fill_n(reinterpret_cast<unsigned*>(to), count, value);
  return State();
}

// Streams and events.

CUresult cuStreamCreate(CUstream* stream, unsigned) { return NewHandle(stream); }
CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned, int) { return NewHandle(stream); }
CUresult cuStreamDestroy(CUstream) { return State(); }
CUresult cuStreamQuery(CUstream) { return State(); }
CUresult cuStreamSynchronize(CUstream) { return State(); }
CUresult cuStreamWaitEvent(CUstream, CUevent, unsigned) { return State(); }

CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus* status) {
  return Give(status, CU_STREAM_CAPTURE_STATUS_NONE);
}

CUresult cuLaunchHostFunc(CUstream, CUhostFn function, void* data) {
  function(data);
  return State();
}

CUresult cuEventCreate(CUevent* event, unsigned) { return NewHandle(event); }
CUresult cuEventDestroy(CUevent) { return State(); }
CUresult cuEventRecord(CUevent, CUstream) { return State(); }
CUresult cuEventQuery(CUevent) { return State(); }
CUresult cuEventSynchronize(CUevent) { return State(); }
CUresult cuEventElapsedTime(float* milliseconds, CUevent, CUevent) { return Give(milliseconds, 1); }

// Kernels, which do nothing.

CUresult cuModuleLoadFatBinary(CUmodule* module, const void*) { return NewHandle(module); }
CUresult cuModuleLoadData(CUmodule* module, const void*) { return NewHandle(module); }
CUresult cuModuleUnload(CUmodule) { return State(); }
CUresult cuModuleGetFunction(CUfunction* out, CUmodule, const char*) { return NewHandle(out); }
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute, CUfunction) { return Give(value, 0); }
CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int) { return State(); }
CUresult cuFuncSetCacheConfig(CUfunction, CUfunc_cache) { return State(); }

CUresult cuLaunchKernel(CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, CUstream, void**, void**) {
  return State();
}

CUresult cuLaunchKernelEx(const CUlaunchConfig*, CUfunction, void**, void**) { return State(); }
