#include "pjrt/compiler_settings.h"

#include <sys/stat.h>

#include <cstdlib>
#include <map>
#include <mutex>

#include "base/files.h"
#include "base/text.h"

namespace pjrt_bridge::internal {
namespace {

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return Trim(value == nullptr ? "" : value);
}

std::string XlaFlags() {
  std::string flags = Variable("XLA_FLAGS");
  return StartsWith(flags, "--") || !IsFile(flags) ? flags : ReadFile(flags).value_or("");
}

struct Noted {
  std::string first_flags;
  std::vector<std::string> states;
};

std::mutex mutex;

Noted& NotedFor(const std::string& plugin) {
  static auto* const noted = new std::map<std::string, Noted>();
  return noted->try_emplace(plugin, Noted{XlaFlags(), {}}).first->second;
}

}  // namespace

std::string FirstXlaFlags(const std::string& plugin) {
  std::lock_guard lock(mutex);
  return NotedFor(plugin).first_flags;
}

std::string NoteCompilerSettings(const std::string& plugin) {
  struct stat file = {};
  stat(plugin.c_str(), &file);
  std::string now = StrCat(plugin, " ", file.st_size, " ", file.st_mtim.tv_sec, " ",
                           file.st_mtim.tv_nsec, "\n", XlaFlags());
  for (const char* name : {"LIBTPU_INIT_ARGS", "NVIDIA_TF32_OVERRIDE"}) {
    now += StrCat("\n", name, "=", Variable(name));
  }
  std::lock_guard lock(mutex);
  std::vector<std::string>& states = NotedFor(plugin).states;
  if (states.empty() || states.back() != now) states.push_back(now);
  return Join(states, "\n");
}

}  // namespace pjrt_bridge::internal
