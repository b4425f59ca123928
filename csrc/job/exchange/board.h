#pragma once

#include <memory>

#include "job/exchange/departures.h"
#include "job/exchange/rounds.h"

namespace pjrt_bridge::internal {

// Carries rounds on one host, through a file in the launch's directory that every member maps.
// All its state is in that file, so a rank may be several programs in turn.
class Board {
 public:
  class Visit;

  static StatusOr<std::unique_ptr<Board>> Open(const std::string& directory, int count);
  Board(const Board&) = delete;
  ~Board();

  int count() const { return count_; }
  // Makes it as new. No member may be using it.
  void Clear() const;
  // The ordinals that a round still waits for. For any thread.
  std::vector<int> Absent(uint64_t round) const;

 private:
  struct Header;
  struct Seat;
  Board(std::string directory, int count, void* memory);

  static size_t SizeFor(int count);
  bool HasEnded(uint64_t round) const;
  std::optional<ExchangeCall> CallOf(int position, uint64_t round) const;
  Ticket* TicketsOf(uint64_t round) const;
  char* BytesOf(int position, uint64_t round) const;
  std::string PathOf(int position, uint64_t round) const;

  std::string directory_;
  int count_;
  bool has_core_each_;
  // The parts of the file, in order. There are two tickets and two values for each seat.
  Header* header_;
  Seat* seats_;
  Ticket* tickets_;
  char* bytes_;
};

// One call of one member.
class Board::Visit final : public Transport {
 public:
  // Sets `peer_failed` as CheckNoneGone() in departures.h does.
  Visit(const Board& board, const Member& self, const Patience& patience, bool& peer_failed)
      : board_(board), self_(self), patience_(patience), peer_failed_(peer_failed) {}

  Standing& standing() override;
  Status Post(const Ticket& ticket, std::string_view value) override;
  StatusOr<bool> Withdraw(const Ticket& ticket) override;
  StatusOr<bool> HasEnded(uint64_t round) override { return board_.HasEnded(round); }
  Status Pause(uint64_t round) override;
  Status CheckSameCall(const Ticket& ticket) override;
  Status CheckNoneGone(ExchangeCall call, uint64_t round) override;
  StatusOr<std::vector<int>> Absent(uint64_t round) override { return board_.Absent(round); }
  StatusOr<const Ticket*> Tickets(uint64_t round) override { return board_.TicketsOf(round); }
  StatusOr<std::string> Read(uint64_t round, int position) override;
  void Release(uint64_t round) override { Erase(round - 1); }

 private:
  Status Write(const Ticket& ticket, std::string_view value);
  void Erase(uint64_t round);
  void Sleep(uint64_t round) const;

  const Board& board_;
  const Member& self_;
  const Patience& patience_;
  bool& peer_failed_;
  uint64_t changes_seen_ = 0;
};

}  // namespace pjrt_bridge::internal
