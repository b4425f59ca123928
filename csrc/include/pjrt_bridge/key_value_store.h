#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "pjrt_bridge/status.h"

namespace pjrt_bridge {

// Where the processes of one distributed client meet. Keys and values are binary.
// The plugin calls it from its own threads, several at once, for as long as the client lives.
class PJRT_BRIDGE_API KeyValueStore {
 public:
  virtual ~KeyValueStore();

  // Sets or replaces a key, for every process to see.
  virtual Status Put(const std::string& key, const std::string& value) = 0;
  // The value, or nothing if no process has put it yet. Does not wait.
  virtual StatusOr<std::optional<std::string>> TryGet(const std::string& key) = 0;

  // Polls TryGet. Returns DeadlineExceeded after `timeout`.
  StatusOr<std::string> Get(const std::string& key, std::chrono::milliseconds timeout);
};

// A store in a directory that all the processes share and no other job uses.
PJRT_BRIDGE_API std::shared_ptr<KeyValueStore> MakeDirectoryStore(std::string directory);

}  // namespace pjrt_bridge
