// The real CPU plugin at DISGUISED_PLUGIN, altered as DISGUISE says:
//   wrong  Every transfer of floats has its first one changed, as on failing hardware.
//   layout It stores results in the order that a program's "test.layout_mode" gives, unasked.
//   mesh   It is one process of a 4-chip TPU mesh, whose device ids run against the task ids.
#include <dlfcn.h>
#include <pjrt_c_api.h>

#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

namespace {

const PJRT_Api* real;
PJRT_Device* own_device;

PJRT_Error* PutCorrupted(PJRT_Client_BufferFromHostBuffer_Args* args) {
  size_t count = 1;
  for (size_t axis = 0; axis < args->num_dims; ++axis) count *= args->dims[axis];
  std::vector<float> values(count);
  std::memcpy(values.data(), args->data, count * sizeof(float));
  values[0] += 1;
  args->data = values.data();
  return real->PJRT_Client_BufferFromHostBuffer(args);
}

PJRT_Error* CompileWithOwnLayout(PJRT_Client_Compile_Args* args) {
  if (void* at = memmem(args->program->code, args->program->code_size, "test.layout", 11)) {
    std::memcpy(at, "mhlo", 4);
  }
  return real->PJRT_Client_Compile(args);
}

PJRT_Error* CreateInMesh(PJRT_Client_Create_Args* args) {
  args->num_options = 0;  // It then makes four devices.
  if (PJRT_Error* error = real->PJRT_Client_Create(args)) return error;
  PJRT_Client_Devices_Args all = {};
  all.struct_size = PJRT_Client_Devices_Args_STRUCT_SIZE;
  all.client = args->client;
  PJRT_Error* error = real->PJRT_Client_Devices(&all);
  own_device = all.devices[3 - std::atoi(std::getenv("CLOUD_TPU_TASK_ID"))];
  return error;
}

}  // namespace

extern "C" const PJRT_Api* GetPjrtApi() {
  void* library = dlopen(std::getenv("DISGUISED_PLUGIN"), RTLD_LAZY | RTLD_LOCAL);
  real = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"))();
  static PJRT_Api api = *real;
  if (std::string(std::getenv("DISGUISE")) == "wrong") {
    api.PJRT_Client_BufferFromHostBuffer = PutCorrupted;
    return &api;
  }
  if (std::string(std::getenv("DISGUISE")) == "layout") {
    api.PJRT_Client_Compile = CompileWithOwnLayout;
    return &api;
  }
  api.PJRT_Client_Create = CreateInMesh;
  api.PJRT_Client_AddressableDevices =
      [](PJRT_Client_AddressableDevices_Args* args) -> PJRT_Error* {
    args->addressable_devices = &own_device;
    args->num_addressable_devices = 1;
    return nullptr;
  };
  api.PJRT_Device_IsAddressable = [](PJRT_Device_IsAddressable_Args* args) -> PJRT_Error* {
    args->is_addressable = args->device == own_device;
    return nullptr;
  };
  return &api;
}
