// Each member puts an entry under its own key. Position 0 collects them into a verdict, and says so
// under a short key that the others poll. The keys are the same in every round, since a store
// cannot delete.
//
// A store has no atomic update, so order decides between a verdict and a withdrawal. Position 0
// says that the round is closing, and then reads the entries. A member that withdraws blanks its
// entry, and then reads the state. So position 0 sees the blank, or the member sees the round
// closing and waits for the outcome.
#include "job/exchange/relay.h"

#include <cstring>

#include "base/text.h"

namespace pjrt_bridge::internal {
namespace {

// Below what torch's TCP store and gRPC take in one message.
constexpr size_t kPieceBytes = 1 << 20;
// How long a member that withdraws waits for a round that is closing.
constexpr std::chrono::seconds kForOutcome(5);
// How long position 0 waits for the others to read a verdict.
constexpr std::chrono::minutes kForReaders(1);

constexpr char kStateKey[] = "state", kVerdictKey[] = "verdict";
constexpr char kOpen[] = "", kClosing[] = "closing";

template <typename T>
std::string BytesOf(const T& value) {
  static_assert(std::has_unique_object_representations_v<T>);
  return std::string(reinterpret_cast<const char*>(&value), sizeof value);
}

// The state after a verdict. It is longer than the other two.
std::string Ended(uint64_t round) { return BytesOf(round); }

}  // namespace

struct Relay::Visit::Entry {
  Ticket ticket;
  std::string tail;  // The value if it fits, or else the bank of its pieces.
  std::string Encode() const { return BytesOf(ticket) + tail; }
};

bool Relay::Visit::Fits(size_t size) const { return size <= kPieceBytes / self_.count; }

std::string Relay::Visit::EntryKey(int position) const { return StrCat(Key("entry/"), position); }

std::string Relay::Visit::PieceKey(int position, char bank, size_t at) const {
  return StrCat(Key("piece/"), position, std::string(1, bank), at / kPieceBytes);
}

// Removes an entry from the front of `text`, if a whole one is there.
std::optional<Relay::Visit::Entry> Relay::Visit::TakeEntry(std::string_view& text) const {
  Entry entry;
  if (text.size() < sizeof(Ticket)) return std::nullopt;
  std::memcpy(&entry.ticket, text.data(), sizeof(Ticket));
  size_t length = Fits(entry.ticket.size) ? entry.ticket.size : 1;
  if (text.size() < sizeof(Ticket) + length) return std::nullopt;
  entry.tail = text.substr(sizeof(Ticket), length);
  text.remove_prefix(sizeof(Ticket) + length);
  return entry;
}

StatusOr<std::optional<Relay::Visit::Entry>> Relay::Visit::EntryAt(int position, uint64_t round) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(auto stored, store_.TryGet(EntryKey(position)));
  if (!stored || stored->empty()) return std::nullopt;
  std::string_view text = *stored;
  std::optional<Entry> entry = TakeEntry(text);
  if (!entry || !text.empty() || entry->ticket.ordinal < 0 ||
      entry->ticket.ordinal >= self_.count) {
    return CorruptStoreError();
  }
  if (entry->ticket.round != round) entry.reset();
  return entry;
}

// This only frees the store's memory, so it may fail.
void Relay::Visit::Blank(Pieces& pieces) {
  for (size_t at = 0, size = std::exchange(pieces.size, 0); at < size; at += kPieceBytes) {
    if (!store_.Put(PieceKey(self_.position, pieces.bank, at), "").ok()) return;
  }
}

Status Relay::Visit::Connect(ExchangeCall call) {
  if (!relay_.meeting_.prefix().empty()) return OkStatus();
  return relay_.meeting_.Await(store_, call.Name(), patience_);
}

Status Relay::Visit::Post(const Ticket& ticket, std::string_view value) {
  first_unseen_ = 0;
  if (Fits(value.size())) {
    return store_.Put(EntryKey(self_.position), Entry{ticket, std::string(value)}.Encode());
  }
  char bank = relay_.spent_.size > 0 && relay_.spent_.bank == 'a' ? 'b' : 'a';
  for (size_t at = 0; at < value.size(); at += kPieceBytes) {
    relay_.posted_ = {bank, at + 1};
    PJRT_BRIDGE_RETURN_IF_ERROR(
        store_.Put(PieceKey(self_.position, bank, at),
                   BytesOf(ticket.serial).append(value.substr(at, kPieceBytes))));
  }
  return store_.Put(EntryKey(self_.position), Entry{ticket, std::string(1, bank)}.Encode());
}

StatusOr<bool> Relay::Visit::Withdraw(const Ticket& ticket) {
  PJRT_BRIDGE_RETURN_IF_ERROR(store_.Put(EntryKey(self_.position), ""));
  PJRT_BRIDGE_ASSIGN_OR_RETURN(
      bool ended, self_.position == 0 ? Announce(ticket.round) : HasEndedOnceWithdrawn(ticket));
  if (!ended) Blank(relay_.posted_);
  return !ended;
}

StatusOr<bool> Relay::Visit::HasEndedOnceWithdrawn(const Ticket& ticket) {
  for (Patience grace = patience_.Renewed(kForOutcome); !grace.expired();) {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(auto state, store_.TryGet(Key(kStateKey)));
    if (state != kClosing) return state == Ended(ticket.round);
    PJRT_BRIDGE_RETURN_IF_ERROR(grace.Pause());
  }
  return Status(StatusCode::kDeadlineExceeded,
                StrCat("Rank ", self_.ordinal, " cannot go on: process 0 has not said whether its ",
                       "last ", ticket.call.Name(), " counted."),
                "See where process 0 is with `pjrt-bridge ps --stacks`, or look for its error.");
}

StatusOr<bool> Relay::Visit::HasEnded(uint64_t round) {
  if (self_.position == 0) return TryToClose(round);
  PJRT_BRIDGE_ASSIGN_OR_RETURN(auto state, store_.TryGet(Key(kStateKey)));
  return state == Ended(round);
}

StatusOr<bool> Relay::Visit::TryToClose(uint64_t round) {
  // While one entry is missing, there is no need to look at the others.
  for (first_unseen_ = std::max(first_unseen_, 1); first_unseen_ < self_.count; ++first_unseen_) {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(auto entry, EntryAt(first_unseen_, round));
    if (!entry) return false;
  }
  relay_.is_closing_ = true;
  PJRT_BRIDGE_RETURN_IF_ERROR(store_.Put(Key(kStateKey), kClosing));
  std::string verdict;
  for (first_unseen_ = 0; first_unseen_ < self_.count; ++first_unseen_) {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(auto entry, EntryAt(first_unseen_, round));
    if (!entry) return Announce(round);
    verdict += entry->Encode();
  }
  // A put that fails may still have taken effect, so from here on the verdict stands.
  relay_.decided_ = round;
  relay_.verdict_ = std::move(verdict);
  return Announce(round);
}

// Tells the others how the last attempt to close the round came out. True if it has ended.
StatusOr<bool> Relay::Visit::Announce(uint64_t round) {
  bool ended = relay_.decided_ == round;
  if (!relay_.is_closing_) return ended;
  if (ended) PJRT_BRIDGE_RETURN_IF_ERROR(store_.Put(Key(kVerdictKey), relay_.verdict_));
  PJRT_BRIDGE_RETURN_IF_ERROR(store_.Put(Key(kStateKey), ended ? Ended(round) : kOpen));
  relay_.is_closing_ = false;
  return ended;
}

StatusOr<std::vector<int>> Relay::Visit::Absent(uint64_t round) {
  std::vector<bool> arrived(self_.count);
  for (int position = 0; position < self_.count; ++position) {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(auto entry, EntryAt(position, round));
    if (entry) arrived[entry->ticket.ordinal] = true;
  }
  return NotAmong(arrived);
}

StatusOr<const Ticket*> Relay::Visit::Tickets(uint64_t) {
  std::optional<std::string> verdict = std::move(relay_.verdict_);
  if (self_.position != 0) {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(verdict, store_.TryGet(Key(kVerdictKey)));
  }
  std::string_view rest = verdict ? std::string_view(*verdict) : "";
  while (std::optional<Entry> entry = TakeEntry(rest)) {
    tickets_.push_back(entry->ticket);
    tails_.push_back(std::move(entry->tail));
  }
  if (int(tickets_.size()) != self_.count || !rest.empty()) return CorruptStoreError();
  return tickets_.data();
}

StatusOr<std::string> Relay::Visit::Read(uint64_t, int position) {
  const Ticket& ticket = tickets_[position];
  if (Fits(ticket.size)) return std::move(tails_[position]);
  std::string value, serial = BytesOf(ticket.serial);
  while (value.size() < ticket.size) {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(
        auto piece, store_.TryGet(PieceKey(position, tails_[position][0], value.size())));
    size_t length = std::min<size_t>(ticket.size - value.size(), kPieceBytes);
    if (!piece || piece->size() != serial.size() + length || !StartsWith(*piece, serial)) {
      return CorruptStoreError();
    }
    value.append(*piece, serial.size(), length);
  }
  return value;
}

void Relay::Visit::Release(uint64_t round) {
  Blank(relay_.spent_);
  std::swap(relay_.spent_, relay_.posted_);
  // Once position 0 has seen this it may end, and the store with it.
  if (store_.Put(EntryKey(self_.position), "").ok() && self_.position == 0) {
    (void)AwaitReaders(round);
  }
}

// Position 0's process may serve the store, so it stays until the others have read the round.
Status Relay::Visit::AwaitReaders(uint64_t round) {
  bool is_long = std::any_of(tickets_.begin(), tickets_.end(),
                             [this](const Ticket& ticket) { return !Fits(ticket.size); });
  Patience grace = patience_.Renewed(
      std::max<Patience::Seconds>(kForReaders, is_long ? patience_.timeout() : kForReaders));
  for (int position = 1; position < self_.count && !grace.expired();) {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(auto entry, EntryAt(position, round));
    if (entry) {
      PJRT_BRIDGE_RETURN_IF_ERROR(grace.Pause());
    } else {
      ++position;
    }
  }
  return OkStatus();
}

}  // namespace pjrt_bridge::internal
