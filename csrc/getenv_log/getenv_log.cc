// A getenv() that logs the names that it is asked for. The launcher's template starts with it in
// LD_PRELOAD, to learn which variables the C code in its libraries has read. It needs only libc.
#include <unistd.h>

#include <atomic>
#include <cstring>

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace {

char names[1 << 20];  // Each ends with "=", which no name contains.
std::atomic<size_t> used;
std::atomic<bool> is_logging{true};

}  // namespace

EXPORT char* getenv(const char* name) noexcept {
  size_t length = std::strlen(name);
  if (is_logging) {
    size_t start = used.fetch_add(length + 1);
    if (start + length + 1 < sizeof(names)) {
      std::memcpy(names + start, name, length);
      names[start + length] = '=';
    }
  }
  for (char** entry = environ; length > 0 && entry != nullptr && *entry != nullptr; ++entry) {
    if (std::strncmp(*entry, name, length) == 0 && (*entry)[length] == '=') {
      return *entry + length + 1;
    }
  }
  return nullptr;
}

// This differs from getenv() only in a privileged program, where the loader ignores LD_PRELOAD.
EXPORT char* secure_getenv(const char* name) noexcept { return getenv(name); }

// Empties the log, and starts it.
EXPORT void pjrt_bridge_start_getenv_log() {
  used = 0;
  is_logging = true;
}

// Stops the log, and returns it. Returns null if it has overflowed.
EXPORT const char* pjrt_bridge_stop_getenv_log() {
  is_logging = false;
  size_t end = used;
  if (end >= sizeof(names)) return nullptr;
  names[end] = '\0';
  return names;
}
