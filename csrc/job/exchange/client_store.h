#pragma once

#include <map>
#include <mutex>

#include "job/exchange/meeting.h"

namespace pjrt_bridge::internal {

// The keys of one attempt to make a distributed client, within the job's store. The processes meet
// while the plugin waits for its first value, so the plugin's own timeout covers that too.
class ClientStore : public KeyValueStore {
 public:
  ClientStore(std::shared_ptr<KeyValueStore> store, const Placement& placement, const Host& host);

  Status Put(const std::string& key, const std::string& value) override;
  StatusOr<std::optional<std::string>> TryGet(const std::string& key) override;

  // Call it once the plugin has answered. After a success process 0, which may serve the store,
  // waits here until the others are done with it.
  Status Finish(bool succeeded);

 private:
  StatusOr<bool> Meet();

  std::shared_ptr<KeyValueStore> store_;
  std::mutex mutex_;  // Guards the rest.
  Meeting meeting_;
  std::map<std::string, std::string> unsent_;  // Put before all had met.
};

}  // namespace pjrt_bridge::internal
