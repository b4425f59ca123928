#include "job/exchange/rounds.h"

#include <utility>

#include "base/text.h"

namespace pjrt_bridge::internal {
namespace {

constexpr size_t kDetourSites = std::extent_v<decltype(Detours::sites)>;

constexpr uint32_t kCallInSite = 0xfff;  // The rest is the line.

uint32_t SiteOf(const Contribution& own) {
  return uint32_t(own.line) << 12 | (own.call.word & kCallInSite);
}

uint64_t DigestOf(const Contribution& own) {
  return std::hash<std::string_view>()(own.value) + own.call.word;
}

bool HasLeft(const Detours& detours, uint32_t site, uint32_t compared = ~0u) {
  const uint32_t* end = detours.sites + std::min<size_t>(detours.count, kDetourSites);
  return std::any_of(detours.sites, end,
                     [=](uint32_t left) { return !((left ^ site) & compared); });
}

// A call that puts the ranks back in step after `call` has been refused.
const char* OtherThan(ExchangeCall call) {
  return call.kind() == ExchangeCall::kBarrier ? "all_gather(None)" : "barrier()";
}

Status LostResultError(int ordinal, ExchangeCall call) {
  return FailedPreconditionError(
      StrCat("Rank ", ordinal, " cannot call ", call.Name(),
             ": its last one raised an error after ",
             "it had counted for the other ranks, so this one could repeat it or follow it."),
      StrCat("To go on, have every rank call ", OtherThan(call),
             ", and then agree on the step to continue from."));
}

// Every member comes to the same answer, since all have the same tickets.
Status CheckSameStep(const Ticket& own, const Ticket* tickets, int count) {
  const Ticket* furthest = tickets;
  for (const Ticket* other = tickets; other != tickets + count; ++other) {
    if (other->call.word != own.call.word) {
      return OtherCallError(own.ordinal, own.call, other->ordinal, other->call);
    }
    if (other->detours.count > furthest->detours.count) furthest = other;
  }
  for (const Ticket* other = tickets; other != tickets + count; ++other) {
    if (other->spoiled) {
      return FailedPreconditionError(
          StrCat(own.call.Name(), " cannot finish: it has failed on rank ", other->ordinal,
                 ", which found a rank in another call."),
          "Every rank must make the same calls, in the same order.");
    }
    const Detours& detours = furthest->detours;
    // Ranks may make one call from different lines, as a broadcast's source and receivers often do.
    uint32_t compared = other->site == furthest->site ? ~0u : kCallInSite;
    if (other->detours.count < detours.count && HasLeft(detours, other->site, compared)) {
      return FailedPreconditionError(
          StrCat(own.call.Name(), " would mix two steps: rank ", furthest->ordinal,
                 " gave up a call and went on to another, but rank ", other->ordinal,
                 " may still be making the first."),
          StrCat("After a timeout or an interruption, make the call again with the same value. To ",
                 "go on without it, have every rank call ", OtherThan(own.call), " first."));
    }
  }
  return OkStatus();
}

class Player {
 public:
  Player(Transport& transport, const Member& self, const Patience& patience,
         std::atomic<uint64_t>& round)
      : transport_(transport),
        standing_(transport.standing()),
        ticket_(standing_.ticket),
        self_(self),
        patience_(patience),
        round_(round) {}

  StatusOr<Values> Play(const Contribution& own) {
    if (std::exchange(standing_.has_failed, false) && standing_.failed_digest != DigestOf(own)) {
      standing_.detours.sites[standing_.detours.count++ % kDetourSites] = standing_.failed_site;
    }
    if (own.is_given_up) return Failed(own, Status(StatusCode::kCancelled, "It has no value."));
    Status status = transport_.Connect(own.call);
    if (status.ok()) status = SettleLastTicket(own.call);
    if (status.ok() && standing_.lost == own.call.word + 1) {
      return LostResultError(self_.ordinal, own.call);
    }
    if (status.ok()) status = PostAndWait(own);
    if (!status.ok()) return Failed(own, status);

    StatusOr<Values> values = Collect(own);
    LeaveRound();
    if (values.ok()) standing_.lost = 0;
    return values;
  }

 private:
  Status Failed(const Contribution& own, const Status& status) {
    standing_.has_failed = true;
    standing_.failed_site = SiteOf(own);
    standing_.failed_digest = DigestOf(own);
    return status;
  }

  // The others have their values, and have forgotten their detours. This member's values count as
  // lost until it has them too.
  void NoteCounted() {
    standing_.detours = {};
    standing_.LoseResult();
  }

  void LeaveRound() {
    standing_.rounds_ended = ticket_.round;
    standing_.is_posted = false;
    transport_.Release(ticket_.round);
  }

  // An earlier call leaves its ticket behind if it spoiled its round or could not withdraw, or if
  // its program was killed.
  Status SettleLastTicket(ExchangeCall call) {
    if (!standing_.is_posted) return OkStatus();
    round_ = ticket_.round;
    if (ticket_.spoiled) {
      Status status = Wait(call);
      PJRT_BRIDGE_ASSIGN_OR_RETURN(bool ended, transport_.HasEnded(ticket_.round));
      if (!ended) return status;
    } else {
      PJRT_BRIDGE_ASSIGN_OR_RETURN(bool withdrawn, transport_.Withdraw(ticket_));
      standing_.is_posted = !withdrawn;
      if (withdrawn) return OkStatus();
      NoteCounted();
    }
    LeaveRound();
    return OkStatus();
  }

  // OK once the round has ended.
  Status PostAndWait(const Contribution& own) {
    ticket_ = {standing_.rounds_ended + 1,
               ticket_.serial + 1,
               own.value.size(),
               own.call,
               self_.ordinal,
               SiteOf(own),
               false,
               standing_.detours};
    round_ = ticket_.round;
    standing_.is_posted = true;
    Status status = transport_.Post(ticket_, own.value);
    if (status.ok()) status = Wait(own.call);
    if (status.ok()) return status;

    StatusOr<bool> withdrawn = transport_.Withdraw(ticket_);
    if (!withdrawn.ok()) return status;
    if (!*withdrawn) return OkStatus();
    standing_.is_posted = false;
    if (saw_other_call_) {  // Ranks that come later must fail too.
      ticket_.spoiled = true;
      ticket_.size = 0;
      standing_.is_posted = transport_.Post(ticket_, "").ok();
    }
    return status;
  }

  Status Wait(ExchangeCall call) {
    for (bool has_paused = false;; has_paused = true) {
      PJRT_BRIDGE_ASSIGN_OR_RETURN(bool ended, transport_.HasEnded(ticket_.round));
      if (ended) return OkStatus();
      if (has_paused) PJRT_BRIDGE_RETURN_IF_ERROR(CheckWorthWaiting(call));
      PJRT_BRIDGE_RETURN_IF_ERROR(transport_.Pause(ticket_.round));
    }
  }

  Status CheckWorthWaiting(ExchangeCall call) {
    Status same = ticket_.spoiled ? OkStatus() : transport_.CheckSameCall(ticket_);
    saw_other_call_ = !same.ok();
    PJRT_BRIDGE_RETURN_IF_ERROR(same);
    PJRT_BRIDGE_RETURN_IF_ERROR(transport_.CheckNoneGone(call, ticket_.round));
    if (!patience_.expired()) return OkStatus();
    PJRT_BRIDGE_ASSIGN_OR_RETURN(std::vector<int> absent, transport_.Absent(ticket_.round));
    return AbsenceError(call.Name(), absent, patience_);
  }

  StatusOr<Values> Collect(const Contribution& own) {
    StatusOr<const Ticket*> tickets = EndedWithOwnTicket();
    if (tickets.ok()) {
      Status status = CheckSameStep(ticket_, *tickets, self_.count);
      if (!status.ok()) return Failed(own, status);
    }
    NoteCounted();
    return tickets.ok() ? ReadValues(*tickets) : tickets.status();
  }

  // A store that reorders requests could end the round with a ticket that was withdrawn.
  StatusOr<const Ticket*> EndedWithOwnTicket() {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(const Ticket* tickets, transport_.Tickets(ticket_.round));
    bool fits = tickets[self_.position].serial == ticket_.serial;
    for (const Ticket* other = tickets; other != tickets + self_.count; ++other) {
      fits &= other->round == ticket_.round && other->ordinal >= 0 && other->ordinal < self_.count;
    }
    if (fits) return tickets;
    return CorruptStoreError();
  }

  StatusOr<Values> ReadValues(const Ticket* tickets) {
    Values values(ticket_.call.kind() == ExchangeCall::kBarrier ? 0 : self_.count);
    for (int position = 0; position < int(values.size()); ++position) {
      if (position == self_.position || tickets[position].size == 0) continue;
      PJRT_BRIDGE_ASSIGN_OR_RETURN(values[tickets[position].ordinal],
                                   transport_.Read(ticket_.round, position));
    }
    return values;
  }

  Transport& transport_;
  Standing& standing_;
  Ticket& ticket_;
  const Member& self_;
  const Patience& patience_;
  std::atomic<uint64_t>& round_;
  bool saw_other_call_ = false;
};

}  // namespace

StatusOr<Values> PlayRound(Transport& transport, const Member& self, const Contribution& own,
                           const Patience& patience, std::atomic<uint64_t>& round) {
  return Player(transport, self, patience, round).Play(own);
}

}  // namespace pjrt_bridge::internal
