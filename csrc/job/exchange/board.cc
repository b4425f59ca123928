// Each call is a round, which ends when the last member arrives. A member has two slots and uses
// them in turn. It writes one again only two rounds later; by then every member has arrived in the
// round between, and so has finished reading it.
#include "job/exchange/board.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstring>
#include <fstream>

#include "base/text.h"
#include "job/exchange/departures.h"

namespace pjrt_bridge::internal {
namespace {

constexpr size_t kInlineBytes = 4080;      // A longer value goes in a file of its own.
constexpr Patience::Seconds kSpin{50e-6};  // About what a sleep and a wake-up cost.

static_assert(std::atomic<uint64_t>::is_always_lock_free, "Processes share these atomics.");

uint64_t Pack(uint32_t high, uint32_t low) { return uint64_t{high} << 32 | low; }
uint32_t High(uint64_t word) { return word >> 32; }
uint32_t Low(uint64_t word) { return uint32_t(word); }

Status FileError(const char* verb, const std::string& path) {
  return UnavailableError(StrCat("Cannot ", verb, " ", path, ": ", std::strerror(errno), "."),
                          "Make room in the temporary directory, or set TMPDIR to another.");
}

// A cleaner of old files may have removed the directory, and another user may have taken its name.
Status EnsureOwn(const std::string& directory) {
  mkdir(directory.c_str(), 0700);
  struct stat found;
  if (lstat(directory.c_str(), &found) != 0) return FileError("make", directory);
  if (found.st_uid == geteuid()) return OkStatus();
  return UnavailableError(StrCat("Another user owns the launch's directory ", directory, "."),
                          "Set TMPDIR to a directory of your own.");
}

}  // namespace

struct alignas(64) Board::Header {
  std::atomic<uint64_t> state;  // The round, and how many have arrived in it.
  std::atomic<uint32_t> bell;   // A futex that changes when a round ends.
  std::atomic<uint32_t> sleepers;
};

struct Board::Slot {
  std::atomic<uint64_t> ticket;  // The round plus 1, and the call. 0 if withdrawn.
  uint64_t size;
  char bytes[kInlineBytes];
};

size_t Board::SizeFor(int count) { return sizeof(Header) + 2 * sizeof(Slot) * count; }

StatusOr<std::unique_ptr<Board>> Board::Open(const std::string& directory, int count) {
  std::string path = StrCat(directory, "/exchange-", count);
  PJRT_BRIDGE_RETURN_IF_ERROR(EnsureOwn(directory));
  int file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (file < 0) return FileError("open", path);
  // Without its blocks, a write to the mapping on a full disk would be SIGBUS.
  size_t size = SizeFor(count);
  bool sized = fallocate(file, 0, 0, size) == 0 || (errno != ENOSPC && ftruncate(file, size) == 0);
  void* memory =
      sized ? mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : MAP_FAILED;
  Status status = memory == MAP_FAILED ? FileError("map", path) : OkStatus();
  close(file);
  PJRT_BRIDGE_RETURN_IF_ERROR(status);
  return std::unique_ptr<Board>(new Board(directory, count, memory));
}

Board::Board(std::string directory, int count, void* memory)
    : directory_(std::move(directory)), count_(count), header_(static_cast<Header*>(memory)) {
  cpu_set_t cores;
  has_core_each_ = sched_getaffinity(0, sizeof cores, &cores) == 0 && CPU_COUNT(&cores) >= count;
}

Board::~Board() { munmap(header_, SizeFor(count_)); }

void Board::Clear() const { std::memset(static_cast<void*>(header_), 0, SizeFor(count_)); }

Board::Slot& Board::SlotOf(int ordinal, uint32_t round) const {
  return reinterpret_cast<Slot*>(header_ + 1)[2 * ordinal + round % 2];
}

std::optional<ExchangeCall> Board::CallOf(int ordinal, uint32_t round) const {
  uint64_t ticket = SlotOf(ordinal, round).ticket;
  return High(ticket) == round + 1 ? std::optional(ExchangeCall{Low(ticket)}) : std::nullopt;
}

std::string Board::PathOf(int ordinal, uint32_t round) const {
  return StrCat(directory_, "/exchange-", count_, "-", ordinal, "-", round % 2);
}

Status Board::Write(int ordinal, uint32_t round, std::string_view value) const {
  Erase(ordinal, round);
  Slot& slot = SlotOf(ordinal, round);
  slot.size = value.size();
  if (value.size() <= kInlineBytes) {
    value.copy(slot.bytes, value.size());
    return OkStatus();
  }
  PJRT_BRIDGE_RETURN_IF_ERROR(EnsureOwn(directory_));
  std::ofstream file(PathOf(ordinal, round), std::ios::binary);
  file.write(value.data(), value.size());
  file.close();
  if (file) return OkStatus();
  Status failure = FileError("write", PathOf(ordinal, round));
  Erase(ordinal, round);
  return failure;
}

StatusOr<std::string> Board::Read(int ordinal, uint32_t round) const {
  const Slot& slot = SlotOf(ordinal, round);
  if (slot.size <= kInlineBytes) return std::string(slot.bytes, slot.size);
  std::string value(slot.size, '\0');
  if (std::ifstream(PathOf(ordinal, round), std::ios::binary).read(value.data(), value.size())) {
    return value;
  }
  return FileError("read", PathOf(ordinal, round));
}

void Board::Erase(int ordinal, uint32_t round) const {
  if (std::exchange(SlotOf(ordinal, round).size, 0) > kInlineBytes) {
    unlink(PathOf(ordinal, round).c_str());
  }
}

void Board::Arrive(int ordinal, uint32_t round, ExchangeCall call) const {
  SlotOf(ordinal, round).ticket = Pack(round + 1, call.word);
  uint64_t state = header_->state;
  bool last;
  do {
    last = Low(state) + 1 == uint32_t(count_);
  } while (!header_->state.compare_exchange_weak(state, last ? Pack(round + 1, 0) : state + 1));
  if (!last) return;
  ++header_->bell;
  if (header_->sleepers > 0) syscall(SYS_futex, &header_->bell, FUTEX_WAKE, INT_MAX);
}

// False if it is too late, because the round has ended.
bool Board::Withdraw(int ordinal, uint32_t round) const {
  uint64_t state = header_->state;
  do {
    if (High(state) != round) return false;
  } while (!header_->state.compare_exchange_weak(state, state - 1));
  SlotOf(ordinal, round).ticket = 0;
  Erase(ordinal, round);
  return true;
}

bool Board::IsOver(uint32_t round) const { return High(header_->state) != round; }

void Board::Sleep(uint32_t round, Patience::Seconds longest) const {
  for (Patience spin(kSpin); has_core_each_ && !spin.expired();) {
    if (IsOver(round)) return;
    sched_yield();  // The awaited member may be on this core.
  }
  timespec limit = {0, long(longest.count() * 1e9)};
  ++header_->sleepers;
  uint32_t bell = header_->bell;
  if (!IsOver(round)) syscall(SYS_futex, &header_->bell, FUTEX_WAIT, bell, &limit);
  --header_->sleepers;
}

Status Board::CheckSameCall(int ordinal, uint32_t round, ExchangeCall call) const {
  for (int other = 0; other < count_; ++other) {
    std::optional<ExchangeCall> made = CallOf(other, round);
    if (made && made->word != call.word) return OtherCallError(ordinal, call, other, *made);
  }
  return OkStatus();
}

Status Board::CheckWorthWaiting(const Member& self, uint32_t round, ExchangeCall call,
                                const Patience& patience) const {
  std::vector<int> absent;
  for (int other = 0; other < count_; ++other) {
    if (!CallOf(other, round)) absent.push_back(other);
  }
  PJRT_BRIDGE_RETURN_IF_ERROR(CheckNoneGone(directory_, call.Name(), self, absent));
  return patience.expired() ? AbsenceError(call.Name(), absent, patience) : OkStatus();
}

StatusOr<Values> Board::Exchange(const Member& self, ExchangeCall call, std::string_view value,
                                 const Patience& patience) const {
  int own = self.ordinal;
  uint32_t round = High(header_->state);
  auto sleep = [&] { return patience.Block([&] { Sleep(round, patience.slice()); }); };

  // A call that differed from another's stays in its round, so that those who come later fail too.
  if (CallOf(own, round)) {
    while (!IsOver(round)) {
      Status status = CheckWorthWaiting(self, round, call, patience);
      if (!IsOver(round)) PJRT_BRIDGE_RETURN_IF_ERROR(status.ok() ? sleep() : status);
    }
    ++round;
  }

  PJRT_BRIDGE_RETURN_IF_ERROR(Write(own, round, value));
  Arrive(own, round, call);
  while (!IsOver(round)) {
    Status status = sleep();
    if (status.ok() && !IsOver(round)) {
      PJRT_BRIDGE_RETURN_IF_ERROR(CheckSameCall(own, round, call));
      status = CheckWorthWaiting(self, round, call, patience);
    }
    if (status.ok()) continue;
    if (Withdraw(own, round) || status.code() == StatusCode::kCancelled) return status;
  }

  Erase(own, round - 1);
  PJRT_BRIDGE_RETURN_IF_ERROR(CheckSameCall(own, round, call));
  Values values(call.kind() == ExchangeCall::kBarrier ? 0 : count_);
  for (int other = 0; other < int(values.size()); ++other) {
    if (other == own) continue;
    PJRT_BRIDGE_ASSIGN_OR_RETURN(values[other], Read(other, round));
  }
  return values;
}

}  // namespace pjrt_bridge::internal
