// A round ends when the last member counts itself in. A member has room for two tickets and values,
// and uses them in turn. It writes one again only two rounds later; by then every member has
// arrived in the round between, and so has finished reading it.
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

namespace pjrt_bridge::internal {
namespace {

constexpr size_t kInlineBytes = 4096;      // A longer value goes in a file of its own.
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

// Its words hold the low half of a round's number.
struct alignas(64) Board::Header {
  std::atomic<uint64_t> state;  // The last round that has ended, and how many are in the next.
  std::atomic<uint32_t> bell;   // A futex that changes when a round ends.
  std::atomic<uint32_t> sleepers;
  // The latest Seat::arrival, and how often that has changed. While all make the same call it
  // changes once in a round, and waiters compare their calls only after a change.
  std::atomic<uint64_t> latest;
  std::atomic<uint64_t> changes;
};

struct alignas(64) Board::Seat {
  std::atomic<uint64_t> arrival;  // The round, and the call plus 1. 0 if withdrawn.
  std::atomic<int> ordinal;
  Standing standing;
};

size_t Board::SizeFor(int count) {
  return sizeof(Header) + (sizeof(Seat) + 2 * (sizeof(Ticket) + kInlineBytes)) * count;
}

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
    : directory_(std::move(directory)),
      count_(count),
      header_(static_cast<Header*>(memory)),
      seats_(reinterpret_cast<Seat*>(header_ + 1)),
      tickets_(reinterpret_cast<Ticket*>(seats_ + count)),
      bytes_(reinterpret_cast<char*>(tickets_ + 2 * count)) {
  cpu_set_t cores;
  has_core_each_ = sched_getaffinity(0, sizeof cores, &cores) == 0 && CPU_COUNT(&cores) >= count;
}

Board::~Board() { munmap(header_, SizeFor(count_)); }

// Nothing reads a value without its ticket, so the values can stay.
void Board::Clear() const {
  std::memset(static_cast<void*>(header_), 0, bytes_ - reinterpret_cast<char*>(header_));
}

bool Board::HasEnded(uint64_t round) const { return High(header_->state) != Low(round - 1); }

std::optional<ExchangeCall> Board::CallOf(int position, uint64_t round) const {
  uint64_t arrival = seats_[position].arrival;
  if (arrival == 0 || High(arrival) != Low(round)) return std::nullopt;
  return ExchangeCall{Low(arrival) - 1};
}

std::vector<int> Board::Absent(uint64_t round) const {
  std::vector<bool> arrived(count_);
  for (int position = 0; position < count_; ++position) {
    if (CallOf(position, round)) arrived[seats_[position].ordinal] = true;
  }
  return HasEnded(round) ? std::vector<int>() : NotAmong(arrived);
}

Ticket* Board::TicketsOf(uint64_t round) const { return tickets_ + round % 2 * count_; }

char* Board::BytesOf(int position, uint64_t round) const {
  return bytes_ + (round % 2 * count_ + position) * kInlineBytes;
}

std::string Board::PathOf(int position, uint64_t round) const {
  return StrCat(directory_, "/exchange-", count_, "-", position, "-", round % 2);
}

Standing& Board::Visit::standing() { return board_.seats_[self_.position].standing; }

Status Board::Visit::Write(const Ticket& ticket, std::string_view value) {
  Erase(ticket.round);
  board_.TicketsOf(ticket.round)[self_.position] = ticket;
  if (value.size() <= kInlineBytes) {
    value.copy(board_.BytesOf(self_.position, ticket.round), value.size());
    return OkStatus();
  }
  PJRT_BRIDGE_RETURN_IF_ERROR(EnsureOwn(board_.directory_));
  std::string path = board_.PathOf(self_.position, ticket.round);
  std::ofstream file(path, std::ios::binary);
  file.write(value.data(), value.size());
  file.close();
  return file ? OkStatus() : FileError("write", path);
}

StatusOr<std::string> Board::Visit::Read(uint64_t round, int position) {
  size_t size = board_.TicketsOf(round)[position].size;
  if (size <= kInlineBytes) return std::string(board_.BytesOf(position, round), size);
  std::string value(size, '\0'), path = board_.PathOf(position, round);
  if (std::ifstream(path, std::ios::binary).read(value.data(), size)) return value;
  return FileError("read", path);
}

void Board::Visit::Erase(uint64_t round) {
  uint64_t& size = board_.TicketsOf(round)[self_.position].size;
  if (size <= kInlineBytes) return;
  size = 0;
  unlink(board_.PathOf(self_.position, round).c_str());
}

Status Board::Visit::Post(const Ticket& ticket, std::string_view value) {
  PJRT_BRIDGE_RETURN_IF_ERROR(Write(ticket, value));
  Header& header = *board_.header_;
  Seat& seat = board_.seats_[self_.position];
  uint64_t arrival = Pack(Low(ticket.round), ticket.call.word + 1);
  seat.ordinal.store(ticket.ordinal, std::memory_order_relaxed);
  seat.arrival = arrival;

  uint64_t state = header.state;
  bool last;
  do {
    last = Low(state) + 1 == uint32_t(self_.count);
  } while (!header.state.compare_exchange_weak(state, last ? Pack(High(state) + 1, 0) : state + 1));
  if (last) {
    ++header.bell;
    if (header.sleepers > 0) syscall(SYS_futex, &header.bell, FUTEX_WAKE, INT_MAX);
  } else if (header.latest.exchange(arrival) != arrival) {
    ++header.changes;
  }
  return OkStatus();
}

StatusOr<bool> Board::Visit::Withdraw(const Ticket& ticket) {
  if (board_.CallOf(self_.position, ticket.round)) {
    uint64_t state = board_.header_->state;
    do {
      if (High(state) != Low(ticket.round - 1)) return false;
    } while (!board_.header_->state.compare_exchange_weak(state, state - 1));
    board_.seats_[self_.position].arrival = 0;
    board_.header_->latest = 0;
  }
  Erase(ticket.round);
  return true;
}

void Board::Visit::Sleep(uint64_t round) const {
  for (Patience spin(kSpin); board_.has_core_each_ && !spin.expired();) {
    if (board_.HasEnded(round)) return;
    sched_yield();  // The awaited member may be on this core.
  }
  Header& header = *board_.header_;
  timespec limit = {0, long(patience_.slice().count() * 1e9)};
  ++header.sleepers;
  uint32_t bell = header.bell;
  if (!board_.HasEnded(round)) syscall(SYS_futex, &header.bell, FUTEX_WAIT, bell, &limit);
  --header.sleepers;
}

Status Board::Visit::Pause(uint64_t round) {
  return patience_.Block([this, round] { Sleep(round); });
}

Status Board::Visit::CheckSameCall(const Ticket& ticket) {
  uint64_t changes = board_.header_->changes;
  if (std::exchange(changes_seen_, changes) == changes) return OkStatus();
  for (int position = 0; position < self_.count; ++position) {
    std::optional<ExchangeCall> made = board_.CallOf(position, ticket.round);
    if (made && made->word != ticket.call.word) {
      return OtherCallError(ticket.ordinal, ticket.call, board_.seats_[position].ordinal, *made);
    }
  }
  return OkStatus();
}

Status Board::Visit::CheckNoneGone(ExchangeCall call, uint64_t round) {
  if (!AnyHasGone(board_.directory_)) return OkStatus();
  return internal::CheckNoneGone(board_.directory_, call.Name(), self_, board_.Absent(round),
                                 peer_failed_);
}

}  // namespace pjrt_bridge::internal
