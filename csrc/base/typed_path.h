#pragma once

#include <pwd.h>
#include <unistd.h>

#include <cstdlib>

#include "base/files.h"
#include "base/text.h"

namespace pjrt_bridge {

// The canonical form of a path as people type it, with space around it, ~ or ~user.
inline std::string TypedPath(std::string_view typed) {
  std::string path = Trim(typed);
  if (StartsWith(path, "~")) {
    std::string user = path.substr(1, path.find('/') - 1);
    const char* home = user.empty() ? std::getenv("HOME") : nullptr;
    passwd entry, *found = nullptr;
    char strings[16384];
    if (home == nullptr) {
      user.empty() ? getpwuid_r(getuid(), &entry, strings, sizeof strings, &found)
                   : getpwnam_r(user.c_str(), &entry, strings, sizeof strings, &found);
    }
    if (home || found) path.replace(0, user.size() + 1, home ? home : found->pw_dir);
  }
  while (path.size() > 1 && path.back() == '/') path.pop_back();
  return CanonicalPath(path);
}

}  // namespace pjrt_bridge
