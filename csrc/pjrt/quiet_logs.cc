#include "pjrt/quiet_logs.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "base/text.h"

namespace pjrt_bridge::internal {
namespace {

// Abseil writes a message at a time. An INFO line begins with "I" and the date: "I1225 ".
ssize_t WriteUnlessInfo(void*, const char* data, size_t size) {
  std::string_view text(data, size);
  bool is_info = size > 5 && text[0] == 'I' && IsDigits(text.substr(1, 4)) && text[5] == ' ';
  if (is_info || StartsWith(text, "WARNING: All log messages before absl::InitializeLog")) {
    return size;
  }
  return std::max<ssize_t>(write(STDERR_FILENO, data, size), 0);
}

// Never closed: a plugin may keep the pointer.
FILE* FilteredStream() {
  static FILE* const stream = [] {
    FILE* opened = fopencookie(nullptr, "w", {nullptr, WriteUnlessInfo, nullptr, nullptr});
    if (opened != nullptr) setvbuf(opened, nullptr, _IONBF, 0);
    return opened;
  }();
  return stream;
}

std::mutex mutex;  // Guards the two below. Only a process that owns a plugin takes it.
int live_count = 0;
FILE* original = nullptr;

}  // namespace

QuietLogs::QuietLogs() {
  std::lock_guard lock(mutex);
  if (live_count++ > 0) return;
  original = stderr;
  const char* level = std::getenv("TF_CPP_MIN_LOG_LEVEL");
  if ((level == nullptr || Trim(level) != "0") && FilteredStream()) stderr = FilteredStream();
}

QuietLogs::~QuietLogs() {
  std::lock_guard lock(mutex);
  if (--live_count == 0) stderr = original;
}

}  // namespace pjrt_bridge::internal
