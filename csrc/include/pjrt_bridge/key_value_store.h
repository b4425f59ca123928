#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "pjrt_bridge/status.h"

namespace pjrt_bridge {

// Where a job's processes meet, for a distributed client or for exchanges. Keys and values are
// binary. It must be thread-safe: a plugin calls it from its own threads for as long as the client
// lives, and each replica's exchanges call it from that replica's thread.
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
