#include "job/exchange/client_store.h"

#include "base/text.h"

namespace pjrt_bridge::internal {

ClientStore::ClientStore(std::shared_ptr<KeyValueStore> store, const Placement& placement,
                         const Host& host)
    : store_(std::move(store)),
      meeting_("client", placement.process_index, placement.process_count, placement, host) {}

StatusOr<bool> ClientStore::Meet() {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(bool met, meeting_.Step(*store_));
  for (auto next = unsent_.begin(); met && next != unsent_.end(); next = unsent_.erase(next)) {
    PJRT_BRIDGE_RETURN_IF_ERROR(store_->Put(meeting_.prefix() + next->first, next->second));
  }
  return met;
}

Status ClientStore::Put(const std::string& key, const std::string& value) {
  std::lock_guard lock(mutex_);
  unsent_[key] = value;
  return Meet().status();
}

StatusOr<std::optional<std::string>> ClientStore::TryGet(const std::string& key) {
  std::lock_guard lock(mutex_);
  PJRT_BRIDGE_ASSIGN_OR_RETURN(bool met, Meet());
  if (met) return store_->TryGet(meeting_.prefix() + key);
  auto own = unsent_.find(key);
  return own == unsent_.end() ? std::nullopt : std::optional(own->second);
}

Status ClientStore::Finish(bool succeeded) {
  std::lock_guard lock(mutex_);
  Patience patience(std::chrono::minutes(1));
  if (succeeded && !unsent_.empty()) {
    PJRT_BRIDGE_RETURN_IF_ERROR(meeting_.Await(*store_, "init(distributed=True)", patience));
    PJRT_BRIDGE_RETURN_IF_ERROR(Meet().status());
  }
  if (meeting_.prefix().empty()) {
    meeting_.Leave(*store_);
    return OkStatus();
  }
  auto done = [this](int rank) { return StrCat(meeting_.prefix(), "pjrt-bridge-done/", rank); };
  (void)store_->Put(done(meeting_.rank()), "done");
  for (int rank = 1; succeeded && meeting_.rank() == 0 && rank < meeting_.count(); ++rank) {
    (void)store_->Get(done(rank), std::chrono::duration_cast<std::chrono::milliseconds>(
                                      patience.timeout() - patience.waited()));
  }
  return OkStatus();
}

}  // namespace pjrt_bridge::internal
