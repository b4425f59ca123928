// Each member puts a ticket under its own key. Position 0 collects them into a verdict, which the
// others poll for, so that a round costs the store a number of requests linear in the members. A
// member blanks its ticket when it has read the verdict, or gives up. The keys are the same in
// every round, since a store cannot delete.
#include "job/exchange/relay.h"

#include <cstring>

#include "base/lists.h"
#include "base/text.h"

namespace pjrt_bridge::internal {
namespace {

// Below what torch's TCP store and gRPC take in one message.
constexpr size_t kPieceBytes = 1 << 20;

struct Stub {
  uint64_t id;  // Random, so that a retry is told from the call that it repeats.
  uint64_t size;
  ExchangeCall call;
  int32_t ordinal;
};

// A value that is too long for the ticket is left out, and goes in pieces.
struct Ticket {
  Stub stub;
  std::string bytes;
  bool in_pieces() const { return bytes.size() != stub.size; }
};

}  // namespace

class Relay::Round {
 public:
  Round(Relay& relay, KeyValueStore& store, const Member& self, ExchangeCall call,
        const Patience& patience)
      : relay_(relay), store_(store), self_(self), call_(call), patience_(patience) {}

  // Every member's ticket, by position, if all made the same call. Once all have arrived, blanks
  // the pieces of `spent`.
  StatusOr<std::vector<Ticket>> Play(std::string_view value, std::string_view spent = "") {
    Ticket own{{RandomId(), value.size(), call_, self_.ordinal},
               std::string(Fits(value.size()) ? value : "")};
    StatusOr<std::vector<Ticket>> tickets = PostAndWait(own);
    if (tickets.ok()) (void)PutPieces(spent, true);
    // Once position 0 has seen this it may end, and the store with it.
    (void)store_.Put(TicketKey(self_.position), "");
    PJRT_BRIDGE_RETURN_IF_ERROR(tickets.status());
    if (self_.position == 0) PJRT_BRIDGE_RETURN_IF_ERROR(AwaitReaders());
    for (const Ticket& ticket : *tickets) {
      if (ticket.stub.call.word == call_.word) continue;
      return OtherCallError(self_.ordinal, call_, ticket.stub.ordinal, ticket.stub.call);
    }
    return tickets;
  }

  Status PutPieces(std::string_view value, bool blank) {
    for (size_t at = 0; !Fits(value.size()) && at < value.size(); at += kPieceBytes) {
      PJRT_BRIDGE_RETURN_IF_ERROR(store_.Put(
          PieceKey(self_.position, at), std::string(value.substr(at, blank ? 0 : kPieceBytes))));
    }
    return OkStatus();
  }

  // Everyone's value, once everyone has read them all.
  StatusOr<Values> Gather(std::string_view value) {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(std::vector<Ticket> tickets, Play(value));
    Values values(self_.count);
    bool any_in_pieces = false;
    for (int position = 0; position < self_.count; ++position) {
      Ticket& ticket = tickets[position];
      any_in_pieces |= ticket.in_pieces();
      if (position == self_.position) continue;
      while (ticket.in_pieces()) {
        PJRT_BRIDGE_ASSIGN_OR_RETURN(auto piece,
                                     store_.TryGet(PieceKey(position, ticket.bytes.size())));
        if (!piece || piece->empty() || ticket.bytes.size() + piece->size() > ticket.stub.size) {
          return UnavailableError(StrCat(call_.Name(), " cannot finish: rank ", ticket.stub.ordinal,
                                         " gave up while its value was being read."));
        }
        ticket.bytes += *piece;
      }
      values[ticket.stub.ordinal] = std::move(ticket.bytes);
    }
    if (any_in_pieces) PJRT_BRIDGE_RETURN_IF_ERROR(Play("", value).status());
    return values;
  }

 private:
  bool Fits(size_t size) const { return size <= kPieceBytes / self_.count; }
  const std::string& prefix() const { return relay_.meeting_.prefix(); }
  std::string VerdictKey() const { return prefix() + "verdict"; }
  std::string TicketKey(int position) const { return StrCat(prefix(), "ticket/", position); }
  std::string PieceKey(int position, size_t at) const {
    return StrCat(prefix(), "piece/", position, "/", at / kPieceBytes);
  }

  static std::string Encode(const Ticket& ticket) {
    return std::string(reinterpret_cast<const char*>(&ticket.stub), sizeof(Stub)) + ticket.bytes;
  }

  // The whole tickets under a key: one, a verdict's, or none.
  StatusOr<std::vector<Ticket>> TicketsAt(const std::string& key) {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(std::optional<std::string> stored, store_.TryGet(key));
    std::vector<Ticket> tickets;
    for (std::string_view rest = stored ? std::string_view(*stored) : "";
         rest.size() >= sizeof(Stub);) {
      Ticket ticket;
      std::memcpy(&ticket.stub, rest.data(), sizeof(Stub));
      ticket.bytes = rest.substr(sizeof(Stub), Fits(ticket.stub.size) ? ticket.stub.size : 0);
      if (ticket.stub.ordinal < 0 || ticket.stub.ordinal >= self_.count) {
        return Status(StatusCode::kDataLoss, "The store returned a value that no rank put.",
                      "It must keep binary values unchanged.");
      }
      rest.remove_prefix(sizeof(Stub) + ticket.bytes.size());
      tickets.push_back(std::move(ticket));
    }
    return tickets;
  }

  // A member's ticket, unless a verdict has had it already.
  StatusOr<std::optional<Ticket>> FreshTicket(int position) {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(std::vector<Ticket> found, TicketsAt(TicketKey(position)));
    if (found.empty() || found[0].stub.id == relay_.settled_[position]) return std::nullopt;
    return std::optional(std::move(found[0]));
  }

  StatusOr<std::vector<Ticket>> PostAndWait(const Ticket& own) {
    PJRT_BRIDGE_RETURN_IF_ERROR(store_.Put(TicketKey(self_.position), Encode(own)));
    while (true) {
      PJRT_BRIDGE_ASSIGN_OR_RETURN(std::vector<Ticket> tickets,
                                   self_.position == 0 ? Collect() : TicketsAt(VerdictKey()));
      if (int(tickets.size()) == self_.count && tickets[self_.position].stub.id == own.stub.id) {
        for (int position = 0; position < self_.count; ++position) {
          relay_.settled_[position] = tickets[position].stub.id;
        }
        return tickets;
      }
      if (patience_.expired()) return Absence();
      PJRT_BRIDGE_RETURN_IF_ERROR(patience_.Pause());
    }
  }

  // Puts the verdict and returns it, if one pass finds every ticket. An earlier pass's may have
  // been withdrawn, but there is no need for another while the ticket that it lacked is still
  // missing.
  StatusOr<std::vector<Ticket>> Collect() {
    std::vector<Ticket> tickets;
    for (; first_unseen_ > 0 && first_unseen_ < self_.count; ++first_unseen_) {
      PJRT_BRIDGE_ASSIGN_OR_RETURN(auto ticket, FreshTicket(first_unseen_));
      if (!ticket) return tickets;
    }
    std::string verdict;
    for (first_unseen_ = 0; first_unseen_ < self_.count; ++first_unseen_) {
      PJRT_BRIDGE_ASSIGN_OR_RETURN(auto ticket, FreshTicket(first_unseen_));
      if (!ticket) return tickets;
      verdict += Encode(*ticket);
      tickets.push_back(std::move(*ticket));
    }
    PJRT_BRIDGE_RETURN_IF_ERROR(store_.Put(VerdictKey(), verdict));
    return tickets;
  }

  // Position 0's process may serve the store, so it stays until the others have the verdict.
  Status AwaitReaders() {
    Patience grace = patience_.Renewed(std::chrono::minutes(1));
    for (int position = 1; position < self_.count;) {
      PJRT_BRIDGE_ASSIGN_OR_RETURN(std::vector<Ticket> found, TicketsAt(TicketKey(position)));
      if (found.empty() || found[0].stub.id != relay_.settled_[position]) {
        ++position;
      } else if (grace.expired()) {
        return OkStatus();
      } else {
        PJRT_BRIDGE_RETURN_IF_ERROR(grace.Pause());
      }
    }
    return store_.Put(VerdictKey(), "");
  }

  Status Absence() {
    std::vector<bool> arrived(self_.count);
    for (int position = 0; position < self_.count; ++position) {
      PJRT_BRIDGE_ASSIGN_OR_RETURN(auto ticket, FreshTicket(position));
      if (ticket) arrived[ticket->stub.ordinal] = true;
    }
    std::vector<int> absent;
    for (int ordinal : Iota(self_.count)) {
      if (!arrived[ordinal]) absent.push_back(ordinal);
    }
    return AbsenceError(call_.Name(), absent, patience_);
  }

  Relay& relay_;
  KeyValueStore& store_;
  const Member& self_;
  ExchangeCall call_;
  const Patience& patience_;
  int first_unseen_ = 0;
};

StatusOr<Values> Relay::Exchange(KeyValueStore& store, const Member& self, ExchangeCall call,
                                 std::string_view value, const Patience& patience) {
  PJRT_BRIDGE_RETURN_IF_ERROR(meeting_.Await(store, call.Name(), patience));
  Round round(*this, store, self, call, patience);
  PJRT_BRIDGE_RETURN_IF_ERROR(round.PutPieces(value, false));
  StatusOr<Values> values = round.Gather(value);
  if (!values.ok()) (void)round.PutPieces(value, true);
  return values;
}

}  // namespace pjrt_bridge::internal
