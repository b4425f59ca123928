#pragma once

#include <memory>
#include <string_view>

#include "job/exchange/call.h"

namespace pjrt_bridge::internal {

// Exchanges on one host, through a file in the launch's directory that every member maps.
// All its state is in that file, so a rank may be several programs in turn. Each member may call
// it from one thread at a time.
class Board {
 public:
  static StatusOr<std::unique_ptr<Board>> Open(const std::string& directory, int count);
  Board(const Board&) = delete;
  ~Board();

  int count() const { return count_; }
  // Makes it as new. No member may be using it.
  void Clear() const;
  StatusOr<Values> Exchange(const Member& self, ExchangeCall call, std::string_view value,
                            const Patience& patience) const;

 private:
  struct Header;
  struct Slot;
  Board(std::string directory, int count, void* memory);

  static size_t SizeFor(int count);
  Slot& SlotOf(int ordinal, uint32_t round) const;
  std::optional<ExchangeCall> CallOf(int ordinal, uint32_t round) const;
  std::string PathOf(int ordinal, uint32_t round) const;

  Status Write(int ordinal, uint32_t round, std::string_view value) const;
  StatusOr<std::string> Read(int ordinal, uint32_t round) const;
  void Erase(int ordinal, uint32_t round) const;

  void Arrive(int ordinal, uint32_t round, ExchangeCall call) const;
  bool Withdraw(int ordinal, uint32_t round) const;
  bool IsOver(uint32_t round) const;
  void Sleep(uint32_t round, Patience::Seconds longest) const;
  Status CheckSameCall(int ordinal, uint32_t round, ExchangeCall call) const;
  Status CheckWorthWaiting(const Member& self, uint32_t round, ExchangeCall call,
                           const Patience& patience) const;

  std::string directory_;
  int count_;
  Header* header_;
  bool has_core_each_;
};

}  // namespace pjrt_bridge::internal
