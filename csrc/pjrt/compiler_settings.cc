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

}  // namespace

std::string XlaFlags() {
  std::string flags = Variable("XLA_FLAGS");
  return StartsWith(flags, "--") || !IsFile(flags) ? flags : ReadFile(flags).value_or("");
}

std::string NoteCompilerSettings(const std::string& plugin) {
  struct stat file = {};
  stat(plugin.c_str(), &file);
  std::string now = StrCat(plugin, " ", file.st_size, " ", file.st_mtim.tv_sec, " ",
                           file.st_mtim.tv_nsec, "\n", XlaFlags());
  for (const char* name : {"LIBTPU_INIT_ARGS", "NVIDIA_TF32_OVERRIDE"}) {
    now += StrCat("\n", name, "=", Variable(name));
  }
  static auto* const mutex = new std::mutex();
  static auto* const noted = new std::map<std::string, std::vector<std::string>>();
  std::lock_guard lock(*mutex);
  std::vector<std::string>& states = (*noted)[plugin];
  if (states.empty() || states.back() != now) states.push_back(now);
  return Join(states, "\n");
}

}  // namespace pjrt_bridge::internal
