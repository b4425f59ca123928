#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "pjrt/api.h"
#include "pjrt/compiler_faults.h"

namespace pjrt_bridge::internal {

struct ClientState;

// Keeps a client's compiled programs between processes. Thread-safe. Whatever
// goes wrong costs only a compile.
class CompileCache {
 public:
  // For a client made with `options`. `processor` tells this host's CPU from other kinds.
  CompileCache(std::string directory, const Options& options, const std::string& processor);

  // Covers all that compiled code depends on. `request` is the rest of what the caller asked for.
  std::string Key(const ClientState& client, std::string_view program,
                  std::string_view request) const;

  struct Loaded {
    PJRT_LoadedExecutable* executable;  // The caller owns it.
    std::string signature;              // Kept beside it, since a plugin is slow to give it.
  };
  std::optional<Loaded> Load(const ClientState& client, const std::string& key) const;
  void Store(const ClientState& client, const std::string& key, PJRT_Executable* executable,
             const std::string& signature) const;

  // The same for what kFaultProbe showed.
  std::optional<CompilerFaults> LoadFaults(const ClientState& client) const;
  void StoreFaults(const ClientState& client, const CompilerFaults& faults) const;

 private:
  std::string directory_;
  std::string setting_;  // The processor and the client's options.
};

}  // namespace pjrt_bridge::internal
