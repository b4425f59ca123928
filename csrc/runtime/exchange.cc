#include "pjrt_bridge/exchange.h"

#include <unistd.h>

#include <atomic>
#include <mutex>

#include "base/fork_guard.h"
#include "base/text.h"
#include "discovery/variables.h"
#include "job/exchange/board.h"
#include "job/exchange/departures.h"
#include "job/exchange/rank_claim.h"
#include "job/outer_launcher.h"
#include "pjrt_bridge/connector.h"
#include "pjrt_bridge/replication.h"
#include "runtime/exchange_support.h"

namespace pjrt_bridge {
namespace internal {
namespace {

std::atomic<bool> by_process{false};
// Never freed, since another thread may be using one that is replaced.
std::atomic<const Board*> own_board{nullptr};

// Where NoteResultLost() writes, and what keeps that alive if it is not on the board.
thread_local Standing* last_standing = nullptr;
thread_local std::shared_ptr<Relays> last_relays;

class Presence;

// What a process knows of its own calls. A forked child starts anew, and so inherits no held lock.
struct Calls {
  static Calls& OfThisProcess() {
    static std::atomic<Calls*> newest{nullptr};
    Calls* known = newest;
    pid_t pid = getpid();
    if (known != nullptr && known->pid == pid) return *known;
    auto fresh = std::make_unique<Calls>(pid, known);
    return newest.compare_exchange_strong(known, fresh.get()) ? *fresh.release() : *known;
  }

  Calls(pid_t pid, const Calls* parents) : pid(pid), parents(parents) {}

  Status EnsureRankIsOwn(ExchangeCall call) {
    if (has_claim) return OkStatus();
    PJRT_BRIDGE_ASSIGN_OR_RETURN(Placement placement, CurrentPlacement());
    std::lock_guard lock(mutex);
    if (has_claim) return OkStatus();
    bool is_inherited = parents && parents->has_claim && SamePlace(parents->claimed, placement);
    PJRT_BRIDGE_RETURN_IF_ERROR(
        ClaimRank(call.Name(), placement, Host::Current({}), is_inherited ? parents->pid : 0));
    claimed = placement;
    has_claim = true;
    return OkStatus();
  }

  const pid_t pid;
  const Calls* const parents;  // As they were at the fork.
  std::atomic<bool> has_claim{false};
  Placement claimed;                         // Constant once `has_claim` is set.
  std::atomic<bool> busy[kMaxDevices] = {};  // Whether each replica is in an exchange.
  std::mutex mutex;
  // Guarded by `mutex`.
  std::vector<const Presence*> present;
  std::map<std::weak_ptr<KeyValueStore>, std::shared_ptr<Relays>, std::owner_less<>> relays;
};

// Marks one of this process's replicas as being in an exchange.
class Turn {
 public:
  explicit Turn(std::atomic<bool>& busy) : flag_(busy), taken_(!flag_.exchange(true)) {}
  ~Turn() {
    if (taken_) flag_ = false;
  }
  bool taken() const { return taken_; }

 private:
  std::atomic<bool>& flag_;
  bool taken_;
};

// Shows a call to ExchangeWaits() for as long as it lives.
class Presence {
 public:
  // `board` is null for a call through a store.
  Presence(Calls& calls, int rank, std::function<std::string()> what, const Patience& patience,
           const Board* board)
      : calls_(calls), rank_(rank), what_(std::move(what)), patience_(patience), board_(board) {
    std::lock_guard lock(calls_.mutex);
    calls_.present.push_back(this);
  }
  Presence(const Presence&) = delete;
  ~Presence() {
    std::lock_guard lock(calls_.mutex);
    calls_.present.erase(std::find(calls_.present.begin(), calls_.present.end(), this));
  }

  std::atomic<uint64_t>& round() { return round_; }

  // Nothing if the call has yet to take its place on the board.
  std::optional<ExchangeWait> Describe() const {
    ExchangeWait wait{rank_, what_(), round_, patience_.waited().count(), std::nullopt};
    if (board_ == nullptr) return wait;
    if (wait.round == 0) return std::nullopt;
    wait.absent = board_->Absent(wait.round);
    return wait;
  }

 private:
  Calls& calls_;
  int rank_;
  std::function<std::string()> what_;
  const Patience& patience_;
  const Board* board_;
  std::atomic<uint64_t> round_{0};
};

StatusOr<std::string> OwnDirectory(const std::string& what, const Placement& placement,
                                   const Host& host) {
  std::optional<std::string> directory = host.Variable(kLaunchDirectory);
  if (directory && HasOwnStore(placement)) return *directory;
  return InvalidArgumentError(
      StrCat(what, " needs a store: only our own launcher on one host supplies one, and this job ",
             "is ", placement.source, "'s, on ", Counted(placement.host_count, "host"), "."),
      "Pass a KeyValueStore that every process can reach. In Python it is enough to start "
      "jax.distributed first, or to install torch for its TCP store.");
}

StatusOr<const Board*> OwnBoard(ExchangeCall call, int count) {
  const Board* board = own_board;
  if (board != nullptr && board->count() == count) return board;
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Placement placement, CurrentPlacement());
  PJRT_BRIDGE_ASSIGN_OR_RETURN(auto directory,
                               OwnDirectory(call.Name(), placement, Host::Current({})));
  PJRT_BRIDGE_ASSIGN_OR_RETURN(std::unique_ptr<Board> opened, Board::Open(directory, count));
  return own_board.compare_exchange_strong(board, opened.get()) ? opened.release() : board;
}

}  // namespace

class Relays {
 public:
  StatusOr<Relay*> Of(const Member& self) {
    std::lock_guard lock(mutex_);
    std::pair key(self.position, self.count);
    if (auto found = relays_.find(key); found != relays_.end()) return &found->second;
    PJRT_BRIDGE_ASSIGN_OR_RETURN(Placement placement, CurrentPlacement());
    Meeting meeting("exchange", self.position, self.count, placement, Host::Current({}));
    return &relays_.emplace(key, std::move(meeting)).first->second;
  }

 private:
  std::mutex mutex_;
  std::map<std::pair<int, int>, Relay> relays_;
};

std::shared_ptr<Relays> MakeRelays() { return std::make_shared<Relays>(); }

bool HasOwnStore(const Placement& placement) {
  return placement.host_count == 1 && IsOurs(placement);
}

StatusOr<std::shared_ptr<KeyValueStore>> OwnStore(const std::string& what,
                                                  const Placement& placement, const Host& host) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(std::string directory, OwnDirectory(what, placement, host));
  return MakeDirectoryStore(directory + "/store");
}

StatusOr<bool> NeedsStore() {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Placement placement, CurrentPlacement());
  return placement.process_count * placement.devices_per_process > 1 && !HasOwnStore(placement);
}

bool ExchangeByProcess(bool on) { return by_process.exchange(on); }

void NoteReturn() {
  if (LoaderPid() != getpid()) return;  // A forked child has returned, and the rank has not.
  StatusOr<Placement> placement = CurrentPlacement();
  const char* directory = std::getenv(kLaunchDirectory);
  if (placement.ok() && HasOwnStore(*placement) && directory != nullptr) {
    NoteReturned(directory, *GlobalOrdinal());
  }
}

StatusOr<Member> CurrentMember() {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Placement job, CurrentPlacement());
  int replicas = job.devices_per_process;
  if (by_process && replicas > 1) {
    return Member{job.process_count, job.process_index, job.process_index, 1, replicas};
  }
  PJRT_BRIDGE_ASSIGN_OR_RETURN(int ordinal, GlobalOrdinal());
  PJRT_BRIDGE_ASSIGN_OR_RETURN(int local, LocalOrdinal());
  return Member{job.process_count * replicas, job.process_index * replicas + local % replicas,
                ordinal, replicas, 1};
}

StatusOr<Values> Exchange(ExchangeCall::Kind kind, int source, std::string_view value,
                          CallContext& context) {
  const Patience& patience = context.patience;
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Member self, CurrentMember());
  if (source < 0 || source >= self.count) {
    return InvalidArgumentError(StrCat("Cannot broadcast from rank ", source,
                                       ": ranks go from 0 to ", self.count - 1, "."));
  }
  if (!(patience.timeout().count() > 0)) {
    return InvalidArgumentError("timeout must be a number of seconds above 0.");
  }
  if (self.count == 1) {
    last_standing = nullptr;
    return Values(1);
  }
  ExchangeCall call = ExchangeCall::Of(kind, source);
  Calls& calls = Calls::OfThisProcess();
  PJRT_BRIDGE_RETURN_IF_ERROR(calls.EnsureRankIsOwn(call));
  Turn turn(calls.busy[self.position % self.per_process]);
  if (!turn.taken()) {
    return FailedPreconditionError(
        StrCat("Rank ", self.ordinal, " called ", call.Name(),
               " while it was in another exchange."),
        "Make a replica's exchanges from one thread, and not from a signal handler.");
  }
  auto play = [&](Transport&& transport, const Board* board) {
    Presence presence(calls, self.ordinal, [call] { return call.Name(); }, patience, board);
    StatusOr<Values> values =
        PlayRound(transport, self, {call, value, context.line, context.is_given_up}, patience,
                  presence.round());
    if (values.ok()) {
      last_standing = &transport.standing();
      last_relays = context.relays;
    }
    return values;
  };
  if (context.store != nullptr) {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(Relay * relay, context.relays->Of(self));
    return play(Relay::Visit(*relay, *context.store, self, patience), nullptr);
  }
  PJRT_BRIDGE_ASSIGN_OR_RETURN(const Board* board, OwnBoard(call, self.count));
  return play(Board::Visit(*board, self, patience, context.peer_failed), board);
}

void NoteResultLost() {
  if (last_standing != nullptr) last_standing->LoseResult();
}

StatusOr<std::string> AgreeOnPrefix(const std::string& what, int rank, int count,
                                    CallContext& context) {
  Host host = Host::Current({});
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Placement placement, CurrentPlacement());
  Meeting meeting("prefix", rank, count, placement, host);
  KeyValueStore* store = context.store;
  std::shared_ptr<KeyValueStore> own;
  std::function<Status()> check;
  if (store == nullptr) {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(own, OwnStore(what, placement, host));
    PJRT_BRIDGE_ASSIGN_OR_RETURN(Member self, CurrentMember());
    store = own.get();
    check = [&, self, directory = *host.Variable(kLaunchDirectory)] {
      if (!AnyHasGone(directory)) return OkStatus();
      return CheckNoneGone(directory, what, self, meeting.Absent(*own), context.peer_failed);
    };
  }
  Presence presence(
      Calls::OfThisProcess(), rank, [&what] { return what; }, context.patience, nullptr);
  Status status = meeting.Await(*store, what, context.patience, check);
  meeting.Leave(*store);
  PJRT_BRIDGE_RETURN_IF_ERROR(status);
  return meeting.prefix();
}

std::vector<ExchangeWait> ExchangeWaits() {
  Calls& calls = Calls::OfThisProcess();
  std::lock_guard lock(calls.mutex);
  std::vector<ExchangeWait> waits;
  for (const Presence* presence : calls.present) {
    if (std::optional<ExchangeWait> wait = presence->Describe()) waits.push_back(*std::move(wait));
  }
  return waits;
}

}  // namespace internal

namespace {

using internal::ExchangeCall;

// The relays of `store`, made on first use. A later call drops those of stores that are gone.
std::shared_ptr<internal::Relays> RelaysOf(const std::shared_ptr<KeyValueStore>& store) {
  if (store == nullptr) return nullptr;
  internal::Calls& calls = internal::Calls::OfThisProcess();
  std::lock_guard lock(calls.mutex);
  for (auto entry = calls.relays.begin(); entry != calls.relays.end();) {
    entry = entry->first.expired() ? calls.relays.erase(entry) : std::next(entry);
  }
  auto& relays = calls.relays[store];
  return relays ? relays : relays = internal::MakeRelays();
}

StatusOr<internal::Values> CheckedExchange(ExchangeCall::Kind kind, int source,
                                           std::string_view value, const ExchangeOptions& options) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(internal::Member self, internal::CurrentMember());
  if (kind == ExchangeCall::kBroadcast && self.ordinal != source) value = "";
  if (value.size() > kMaxExchangeBytes) return internal::TooLongError(value.size());
  internal::Patience patience(options.timeout, [&options](const std::function<void()>& block) {
    block();
    return !(options.interrupted && options.interrupted());
  });
  internal::CallContext context{std::move(patience), options.store.get(), RelaysOf(options.store)};
  PJRT_BRIDGE_ASSIGN_OR_RETURN(internal::Values values,
                               internal::Exchange(kind, source, value, context));
  if (kind != ExchangeCall::kBarrier) values[self.ordinal] = value;
  return values;
}

}  // namespace

Status internal::TooLongError(size_t size) {
  return InvalidArgumentError(
      StrCat("Cannot exchange a value of ", size, " bytes: the limit is ", kMaxExchangeBytes >> 20,
             " MiB."),
      "Send large data through a file, or through your framework's collectives.");
}

Status Barrier(const ExchangeOptions& options) {
  return CheckedExchange(ExchangeCall::kBarrier, 0, "", options).status();
}

StatusOr<std::string> Broadcast(std::string_view value, int source,
                                const ExchangeOptions& options) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(internal::Values values,
                               CheckedExchange(ExchangeCall::kBroadcast, source, value, options));
  return std::move(values[source]);
}

StatusOr<std::vector<std::string>> AllGather(std::string_view value,
                                             const ExchangeOptions& options) {
  return CheckedExchange(ExchangeCall::kAllGather, 0, value, options);
}

}  // namespace pjrt_bridge
