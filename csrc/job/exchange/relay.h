#pragma once

#include "job/exchange/meeting.h"
#include "job/exchange/rounds.h"

namespace pjrt_bridge::internal {

// Carries one member's rounds through one KeyValueStore. For one thread at a time.
class Relay {
 public:
  class Visit;
  explicit Relay(Meeting meeting) : meeting_(std::move(meeting)) {}

 private:
  // Where a value lies that is too long to go with its ticket.
  struct Pieces {
    char bank = 'a';
    size_t size = 0;
  };

  Meeting meeting_;
  Standing standing_{};
  Pieces posted_;
  Pieces spent_;  // Of the last round, which others may still be reading.

  // Only position 0 uses these.
  bool is_closing_ = false;  // Whether the store may say that the round is closing.
  uint64_t decided_ = 0;     // The last round that has a verdict.
  std::string verdict_;
};

// One call of that member.
class Relay::Visit final : public Transport {
 public:
  Visit(Relay& relay, KeyValueStore& store, const Member& self, const Patience& patience)
      : relay_(relay), store_(store), self_(self), patience_(patience) {}

  Standing& standing() override { return relay_.standing_; }
  Status Connect(ExchangeCall call) override;
  Status Post(const Ticket& ticket, std::string_view value) override;
  StatusOr<bool> Withdraw(const Ticket& ticket) override;
  StatusOr<bool> HasEnded(uint64_t round) override;
  Status Pause(uint64_t) override { return patience_.Pause(); }
  StatusOr<std::vector<int>> Absent(uint64_t round) override;
  StatusOr<const Ticket*> Tickets(uint64_t round) override;
  StatusOr<std::string> Read(uint64_t round, int position) override;
  void Release(uint64_t round) override;

 private:
  struct Entry;

  bool Fits(size_t size) const;
  std::string Key(const char* name) const { return relay_.meeting_.prefix() + name; }
  std::string EntryKey(int position) const;
  std::string PieceKey(int position, char bank, size_t at) const;
  std::optional<Entry> TakeEntry(std::string_view& text) const;
  StatusOr<std::optional<Entry>> EntryAt(int position, uint64_t round);
  void Blank(Pieces& pieces);

  StatusOr<bool> HasEndedOnceWithdrawn(const Ticket& ticket);
  StatusOr<bool> TryToClose(uint64_t round);
  StatusOr<bool> Announce(uint64_t round);
  Status AwaitReaders(uint64_t round);

  Relay& relay_;
  KeyValueStore& store_;
  const Member& self_;
  const Patience& patience_;
  int first_unseen_ = 0;
  // The entries of the verdict, by position.
  std::vector<Ticket> tickets_;
  std::vector<std::string> tails_;
};

}  // namespace pjrt_bridge::internal
