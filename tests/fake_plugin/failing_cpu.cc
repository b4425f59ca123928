// The real CPU plugin at DISGUISED_PLUGIN, on which the computation of every buffer has failed.
#include <dlfcn.h>
#include <pjrt_c_api.h>

#include <cstdlib>

extern "C" const PJRT_Api* GetPjrtApi() {
  void* library = dlopen(std::getenv("DISGUISED_PLUGIN"), RTLD_LAZY | RTLD_LOCAL);
  static const PJRT_Api* real =
      reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"))();
  static PJRT_Api api = *real;
  static PJRT_Event* readiness;
  api.PJRT_Buffer_ReadyEvent = [](PJRT_Buffer_ReadyEvent_Args* args) {
    PJRT_Error* error = real->PJRT_Buffer_ReadyEvent(args);
    readiness = args->event;
    return error;
  };
  api.PJRT_Event_Await = [](PJRT_Event_Await_Args* args) {
    PJRT_Client_Devices_Args unsized = {};  // The plugin makes its own kind of error for these.
    return args->event == readiness ? real->PJRT_Client_Devices(&unsized)
                                    : real->PJRT_Event_Await(args);
  };
  return &api;
}
