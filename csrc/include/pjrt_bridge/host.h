#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "pjrt_bridge/export.h"

namespace pjrt_bridge {

// Changes to an environment. An empty optional removes the variable.
using EnvironmentChanges = std::map<std::string, std::optional<std::string>>;

// A read-only view of a machine: a snapshot of its variables, and its files as they are now.
// Paths are absolute, and are read under PJRT_BRIDGE_SYSROOT where the snapshot sets it.
class PJRT_BRIDGE_API Host {
 public:
  Host(std::map<std::string, std::string> variables, std::vector<std::string> plugin_roots);

  // This process's variables. Plugins are looked for beside the installed core.
  static Host Current();
  // The same, with plugins looked for under `plugin_roots`, such as Python's sys.path.
  static Host Current(std::vector<std::string> plugin_roots);

  Host With(const EnvironmentChanges& changes) const;

  // The variable exactly as it is set.
  std::optional<std::string> RawVariable(const std::string& name) const;
  // The variable without surrounding space. A blank one counts as unset.
  std::optional<std::string> Variable(const std::string& name) const;

  // Whether PJRT_BRIDGE_SYSROOT describes a machine other than this one.
  bool described() const { return !sysroot_.empty(); }
  // Where this process finds the host's `path`.
  std::string Locate(const std::string& path) const { return sysroot_ + path; }

  // Contents without surrounding space; empty if the file cannot be read.
  std::string Read(const std::string& path) const;
  // A symbolic link's target; empty if it is none.
  std::string ReadLink(const std::string& path) const;
  // A directory's entries, sorted; empty if it cannot be read.
  std::vector<std::string> List(const std::string& path) const;
  bool Exists(const std::string& path) const;
  // Whether the node may be opened for reading and writing. Does not open it.
  bool MayOpen(const std::string& path) const;

  const std::vector<std::string>& plugin_roots() const { return plugin_roots_; }

 private:
  std::map<std::string, std::string> variables_;
  std::vector<std::string> plugin_roots_;
  std::string sysroot_;
};

}  // namespace pjrt_bridge
