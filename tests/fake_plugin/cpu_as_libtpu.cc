// Stands where libtpu would, for a framework that makes its own client. It computes with the CPU
// plugin at DISGUISED_PLUGIN, as one process of a mesh of WORLD_SIZE, in which it cannot exchange.
//
// In the folder TPU_LOG_DIR it leaves `loaded-PID`, and `told-PID` with the variables that libtpu
// would have read: those in force when the plugin is initialised.
#include <dlfcn.h>
#include <pjrt_c_api.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>

namespace {

const PJRT_Api* real;
PJRT_Device* own_device;

std::ofstream Note(const std::string& kind) {
  return std::ofstream(std::getenv("TPU_LOG_DIR") + ("/" + kind + "-") + std::to_string(getpid()));
}

const bool noted_load = Note("loaded").good();

int Number(const char* variable, int fallback) {
  const char* text = std::getenv(variable);
  return text == nullptr ? fallback : std::atoi(text);
}

PJRT_Error* Initialize(PJRT_Plugin_Initialize_Args* args) {
  std::ofstream told = Note("told");
  for (char** entry = environ; *entry != nullptr; ++entry) told << *entry << '\0';
  return real->PJRT_Plugin_Initialize(args);
}

PJRT_Error* Create(PJRT_Client_Create_Args* args) {
  PJRT_NamedValue count = {};
  count.struct_size = PJRT_NamedValue_STRUCT_SIZE;
  count.name = "cpu_device_count";
  count.name_size = std::strlen(count.name);
  count.type = PJRT_NamedValue_kInt64;
  count.int64_value = Number("WORLD_SIZE", 1);
  count.value_size = 1;
  args->create_options = &count;
  args->num_options = 1;
  if (PJRT_Error* error = real->PJRT_Client_Create(args)) return error;
  PJRT_Client_Devices_Args all = {};
  all.struct_size = PJRT_Client_Devices_Args_STRUCT_SIZE;
  all.client = args->client;
  PJRT_Error* error = real->PJRT_Client_Devices(&all);
  own_device = all.devices[Number("RANK", 0)];
  return error;
}

}  // namespace

extern "C" const PJRT_Api* GetPjrtApi() {
  void* library = dlopen(std::getenv("DISGUISED_PLUGIN"), RTLD_LAZY | RTLD_LOCAL);
  real = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"))();
  // Its table is longer than the one in our header.
  auto* api = static_cast<PJRT_Api*>(std::malloc(real->struct_size));
  std::memcpy(api, real, real->struct_size);
  api->PJRT_Plugin_Initialize = Initialize;
  api->PJRT_Client_Create = Create;
  api->PJRT_Client_AddressableDevices =
      [](PJRT_Client_AddressableDevices_Args* args) -> PJRT_Error* {
    args->addressable_devices = &own_device;
    args->num_addressable_devices = 1;
    return nullptr;
  };
  api->PJRT_Device_IsAddressable = [](PJRT_Device_IsAddressable_Args* args) -> PJRT_Error* {
    args->is_addressable = args->device == own_device;
    return nullptr;
  };
  return api;
}
