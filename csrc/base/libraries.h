#pragma once

#include <dlfcn.h>

#include <string>

// Calling vendors' C libraries, which the core never links.
namespace pjrt_bridge {

// Whether the library is loaded already or can be. It stays loaded.
inline bool CanLoad(const std::string& library) {
  return dlopen(library.c_str(), RTLD_LAZY | RTLD_LOCAL) != nullptr;
}

// Whether `library` has the function, and it returns 0.
template <typename... Arguments>
bool Succeeds(void* library, const char* function, Arguments... arguments) {
  auto* call = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, function));
  return call != nullptr && call(arguments...) == 0;
}

}  // namespace pjrt_bridge
