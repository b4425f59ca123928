#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "pjrt/api.h"
#include "pjrt_bridge/host.h"

namespace pjrt_bridge::internal {

struct ClientState;

// Keeps a client's compiled programs between processes. Thread-safe. Once it is open, whatever
// goes wrong costs only a compile.
class CompileCache {
 public:
  // For a client made with `options`. ResourceExhausted or Unavailable if the client should do
  // without a cache, and any other error if `directory` is the wrong one.
  static StatusOr<CompileCache> Open(const std::string& directory, const Options& options,
                                     const Host& host);

  // Covers all that compiled code depends on. `request` is the rest of what the caller asked for.
  std::string Key(const ClientState& client, std::string_view program,
                  std::string_view request) const;

  // Null if there is no usable entry. The caller owns the result.
  PJRT_LoadedExecutable* Load(const ClientState& client, const std::string& key) const;
  void Store(const ClientState& client, const std::string& key, PJRT_Executable* executable) const;

 private:
  CompileCache(std::string directory, std::string setting)
      : directory_(std::move(directory)), setting_(std::move(setting)) {}

  std::string directory_;
  std::string setting_;  // The processor and the client's options.
};

}  // namespace pjrt_bridge::internal
