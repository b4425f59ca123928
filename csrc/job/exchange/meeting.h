#pragma once

#include <map>
#include <set>

#include "job/exchange/call.h"
#include "pjrt_bridge/key_value_store.h"
#include "pjrt_bridge/placement.h"

namespace pjrt_bridge::internal {

// What a process believes of its job, for the others to check.
struct Card {
  std::string token;     // Random: no other meeting, launch or attempt has it.
  std::string reply_to;  // The token of the rank 0 that it answers.
  int count = 0;
  int host_index = 0;
  int local_process_count = 0;
  // Of one of our launches across hosts: how many its caller had asked for before, and a digest of
  // its function and arguments. -1 and empty for any other process.
  int launch_number = -1;
  std::string launch_digest;
  // The two parts of kSliceShape. Empty unless the job has several slices.
  std::string slice_shape;
  std::string slice_name;
};

// How the ranks of a job come to use the same keys. An earlier launch or attempt may have left any
// key in the store, so a rank believes only a message that names its own random token. Rank 0 posts
// a card, each other rank answers with a card that names rank 0's token, and rank 0 replies to each
// under a key named by that rank's token. If the cards disagree, every rank that has come gets the
// same error.
//
// For one thread at a time. It keeps no store, and goes on from where a timeout left it.
class Meeting {
 public:
  // `topic` keeps apart meetings that may be under way at once.
  Meeting(const std::string& topic, int rank, int count, const Placement& placement,
          const Host& host);

  // Does what can be done without waiting. True once all have met.
  StatusOr<bool> Step(KeyValueStore& store);
  // Steps until then. `check` is called now and then, and may end the wait.
  Status Await(KeyValueStore& store, const std::string& what, const Patience& patience,
               const std::function<Status()>& check = nullptr);
  // The ranks that have not come. It asks the store about each.
  std::vector<int> Absent(KeyValueStore& store) const;
  // For a rank that gives up, so that rank 0 does not count it.
  void Leave(KeyValueStore& store);

  // Once all have met: the beginning of keys that are theirs alone.
  const std::string& prefix() const { return prefix_; }
  int rank() const { return rank_; }
  int count() const { return card_.count; }

 private:
  Status Lead(KeyValueStore& store);
  Status CheckForRival(KeyValueStore& store, const std::string& own_key);
  Status HearObjection(KeyValueStore& store);
  Status SpreadFailure(KeyValueStore& store);
  Status Follow(KeyValueStore& store);
  Status Reply(KeyValueStore& store, const Card& to, const std::string& text);
  StatusOr<std::optional<Card>> CardAt(KeyValueStore& store, const std::string& key,
                                       const std::string& reply_to) const;

  std::string base_;
  int rank_;
  Card card_;
  std::string prefix_;
  Status failure_;
  Status unreachable_;  // Why the store last failed, if it may yet come up.

  // Only rank 0 uses these.
  bool posted_ = false;
  int first_unseen_ = 1;
  std::string disagreement_;
  std::set<std::string> told_;
  std::map<int, int> failed_launch_of_host_;
  std::chrono::steady_clock::time_point last_told_;
};

// 64 random bits, never 0, from no generator that a fork would copy.
uint64_t RandomId();

}  // namespace pjrt_bridge::internal
