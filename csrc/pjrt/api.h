#pragma once

#include <pjrt_c_api.h>

#include <cstddef>
#include <exception>
#include <vector>

#include "base/fork_guard.h"
#include "pjrt_bridge/options.h"
#include "pjrt_bridge/status.h"

// Declares zeroed arguments `name` for the PJRT function `Function`.
#define PJRT_ARGS(Function, name) \
  Function##_Args name = {};      \
  name.struct_size = Function##_Args_STRUCT_SIZE

// Calls `Function` through the plugin's table, and gives its outcome as a Status.
#define PJRT_CALL(api, Function, args)                                                             \
  ::pjrt_bridge::internal::Call(api, #Function, offsetof(PJRT_Api, Function), &PJRT_Api::Function, \
                                args)

namespace pjrt_bridge::internal {

// Copies the plugin's code and words, and destroys `error`. Null is success.
Status TakeError(const PJRT_Api* api, PJRT_Error* error);

Status MissingFunction(const PJRT_Api* api, const char* name);
Status EscapedException(const char* name, const std::exception& exception);

// The one way into a plugin: never from a forked child, and never past the end of its table.
template <typename Args>
Status Call(const PJRT_Api* api, const char* name, size_t offset,
            PJRT_Error* (*PJRT_Api::*slot)(Args*), Args& args) {
  PJRT_BRIDGE_RETURN_IF_ERROR(CheckNotForked());
  if (offset + sizeof(void*) > api->struct_size || api->*slot == nullptr) {
    return MissingFunction(api, name);
  }
  try {
    return TakeError(api, (api->*slot)(&args));
  } catch (const std::exception& exception) {  // XLA lets some through its C API.
    return EscapedException(name, exception);
  }
}

// Waits for `event` and destroys it.
Status Await(const PJRT_Api* api, PJRT_Event* event);

// The result points into `options`.
std::vector<PJRT_NamedValue> ToNamedValues(const Options& options);
Options FromNamedValues(const PJRT_NamedValue* values, size_t count);

// Empty if the plugin does not say.
Options PluginAttributes(const PJRT_Api* api);

}  // namespace pjrt_bridge::internal
