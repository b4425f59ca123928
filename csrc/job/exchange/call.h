#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "job/exchange/patience.h"

// What replicas say to each other, and the errors for when they do not agree.
namespace pjrt_bridge::internal {

// Which exchange a replica is in. It fits a word, so that it can be published atomically.
struct ExchangeCall {
  enum Kind : uint32_t { kBarrier, kBroadcast, kAllGather };

  static ExchangeCall Of(Kind kind, int source = 0) { return {uint32_t(source) << 2 | kind}; }
  Kind kind() const { return Kind(word & 3); }
  int source() const { return word >> 2; }
  // As the user wrote it, such as "broadcast(source=2)".
  std::string Name() const;

  uint32_t word;
};

// One of those who take part in an exchange.
struct Member {
  int count;
  int position;      // By process, and then by thread. Position 0 is in process 0.
  int ordinal;       // The same, unless a framework has renumbered the replicas.
  int per_process;   // The members in each process.
  int ordinal_step;  // 1, or the replicas of a process if it takes part as one.
};

// Each member's value, by ordinal. The caller's own is left empty.
using Values = std::vector<std::string>;

Status OtherCallError(int ordinal, ExchangeCall call, int other, ExchangeCall others_call);

// For a store that gave back something other than what was last put.
Status CorruptStoreError();

// The indices that are false.
std::vector<int> NotAmong(const std::vector<bool>& arrived);

// `what` is a Name(), or says what the ranks were to do.
Status AbsenceError(const std::string& what, const std::vector<int>& absent,
                    const Patience& patience);

}  // namespace pjrt_bridge::internal
