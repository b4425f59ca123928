#pragma once

#include <unistd.h>

#include <vector>

#include "base/files.h"
#include "base/text.h"

namespace pjrt_bridge {

// A process, as /proc shows it. Whatever may not be read is empty.
struct Process {
  int pid;

  std::string Read(const char* file) const {
    return ReadFile(StrCat("/proc/", pid, "/", file)).value_or("");
  }
  // Never empty: its first word is "" if it is unknown.
  std::vector<std::string> Command() const { return Split(Read("cmdline"), '\0'); }
  std::string Program() const { return std::filesystem::path(Command()[0]).filename(); }
};

// This process, then its parent and so on, as far as they can be seen.
inline std::vector<Process> Lineage() {
  std::vector<Process> lineage = {{getpid()}};
  for (int pid = getppid(); pid > 0;) {
    lineage.push_back({pid});
    pid = ParseInteger(FieldOf(lineage.back().Read("status"), "PPid")).value_or(0);
  }
  return lineage;
}

}  // namespace pjrt_bridge
