#pragma once

#include <atomic>
#include <string_view>

#include "job/exchange/call.h"

// The rules by which calls are matched, whatever carries them.
//
// Rounds are numbered from 1. A member posts a ticket for the first round that it has not seen end,
// and the round ends when it has a ticket from every member. A member that gives up withdraws its
// ticket. Either that succeeds, and no member ever gets its value, or the round has ended, and the
// call finishes as usual. If the transport cannot say which, the member's next call finds out.
//
// A call cannot say whether it repeats one that failed. Where the answer would decide which values
// it gets, it fails: see Standing::lost and Detours.
namespace pjrt_bridge::internal {

// The calls that a member has given up since its last success, and did not make again. If a slower
// member then arrives at one of them, the two are at different steps of the program.
struct Detours {
  uint32_t count;
  uint32_t sites[5];  // Of the latest.
};

// One member's call in one round.
struct Ticket {
  uint64_t round;
  uint64_t serial;  // Tells it from the member's other tickets.
  uint64_t size;    // Of the value.
  ExchangeCall call;
  int32_t ordinal;
  uint32_t site;     // Stands for the call and the line that made it.
  uint32_t spoiled;  // Not 0 if the call has already failed, so that the round must fail for all.
  Detours detours;
};

// What a member carries from one call to the next. It starts as zeros, and holds no pointer, so it
// can lie in a file that the rank's next program maps.
struct Standing {
  // Says that the last round counted for the others, but that its values did not reach the caller.
  void LoseResult() { lost = ticket.call.word + 1; }

  uint64_t rounds_ended;
  Ticket ticket;   // The latest.
  bool is_posted;  // Whether the transport may hold that ticket for a round not seen to end.
  // The call whose result was lost, plus 1. The same call could be a retry or the program's next,
  // so it is refused until another has succeeded.
  uint32_t lost;

  Detours detours;
  bool has_failed;  // If so, the rest describes the last call.
  uint32_t failed_site;
  uint64_t failed_digest;
};

// Carries tickets and values for one call of one member.
class Transport {
 public:
  virtual Standing& standing() = 0;
  // Comes before the methods below.
  virtual Status Connect(ExchangeCall) { return OkStatus(); }

  // After an error, the ticket may or may not be posted.
  virtual Status Post(const Ticket& ticket, std::string_view value) = 0;
  // True if the round will never have the ticket, and false if it has ended with it. After an
  // error neither is known, and it can be asked again.
  virtual StatusOr<bool> Withdraw(const Ticket& ticket) = 0;

  // For a member that waits. The work of these must not grow with the number of members.
  virtual StatusOr<bool> HasEnded(uint64_t round) = 0;
  virtual Status Pause(uint64_t round) = 0;
  // Errors that a transport may be able to foresee: another call in the round, or a rank gone.
  virtual Status CheckSameCall(const Ticket&) { return OkStatus(); }
  virtual Status CheckNoneGone(ExchangeCall, uint64_t /*round*/) { return OkStatus(); }

  // The ordinals that have no ticket in the round.
  virtual StatusOr<std::vector<int>> Absent(uint64_t round) = 0;

  // For a round that has ended: every member's ticket, by position, and then any member's value.
  virtual StatusOr<const Ticket*> Tickets(uint64_t round) = 0;
  virtual StatusOr<std::string> Read(uint64_t round, int position) = 0;
  // Says that this member will read no more of that round.
  virtual void Release(uint64_t round) = 0;

 protected:
  ~Transport() = default;
};

// One call, as its caller made it.
struct Contribution {
  ExchangeCall call;
  std::string_view value;
  int line;          // Of the program. 0 if unknown, and all calls then seem to come from one line.
  bool is_given_up;  // Its value could not be had, so the call is only noted as failed.
};

// Makes the call. Keeps the number of the round that it waits in up to date in `round`.
StatusOr<Values> PlayRound(Transport& transport, const Member& self, const Contribution& own,
                           const Patience& patience, std::atomic<uint64_t>& round);

}  // namespace pjrt_bridge::internal
