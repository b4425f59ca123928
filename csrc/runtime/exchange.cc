#include "pjrt_bridge/exchange.h"

#include <atomic>
#include <mutex>

#include "base/text.h"
#include "discovery/variables.h"
#include "job/exchange/board.h"
#include "job/exchange/departures.h"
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

// Marks one of this process's replicas as being in an exchange.
class Turn {
 public:
  explicit Turn(int replica) : flag_(busy_[replica]), taken_(!flag_.exchange(true)) {}
  ~Turn() {
    if (taken_) flag_ = false;
  }
  bool taken() const { return taken_; }

 private:
  static inline std::atomic<bool> busy_[kMaxDevices];
  std::atomic<bool>& flag_;
  bool taken_;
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
                          KeyValueStore* store, Relays* relays, const Patience& patience) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Member self, CurrentMember());
  if (source < 0 || source >= self.count) {
    return InvalidArgumentError(StrCat("Cannot broadcast from rank ", source,
                                       ": ranks go from 0 to ", self.count - 1, "."));
  }
  if (!(patience.timeout().count() > 0)) {
    return InvalidArgumentError("timeout must be a number of seconds above 0.");
  }
  if (self.count == 1) return Values(1);
  ExchangeCall call = ExchangeCall::Of(kind, source);
  Turn turn(self.position % self.per_process);
  if (!turn.taken()) {
    return FailedPreconditionError(
        StrCat("Rank ", self.ordinal, " called ", call.Name(),
               " while it was in another exchange."),
        "Make a replica's exchanges from one thread, and not from a signal handler.");
  }
  if (store != nullptr) {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(Relay * relay, relays->Of(self));
    return relay->Exchange(*store, self, call, value, patience);
  }
  PJRT_BRIDGE_ASSIGN_OR_RETURN(const Board* board, OwnBoard(call, self.count));
  return board->Exchange(self, call, value, patience);
}

StatusOr<std::string> AgreeOnPrefix(const std::string& what, int rank, int count,
                                    KeyValueStore* store, const Patience& patience) {
  Host host = Host::Current({});
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Placement placement, CurrentPlacement());
  std::shared_ptr<KeyValueStore> own;
  std::function<Status(const std::vector<int>&)> check;
  if (store == nullptr) {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(own, OwnStore(what, placement, host));
    PJRT_BRIDGE_ASSIGN_OR_RETURN(Member self, CurrentMember());
    store = own.get();
    check = [&, self](const std::vector<int>& absent) {
      return CheckNoneGone(*host.Variable(kLaunchDirectory), what, self, absent);
    };
  }
  Meeting meeting("prefix", rank, count, placement, host);
  Status status = meeting.Await(*store, what, patience, check);
  meeting.Leave(*store);
  PJRT_BRIDGE_RETURN_IF_ERROR(status);
  return meeting.prefix();
}

}  // namespace internal

namespace {

using internal::ExchangeCall;

// They last as long as their store.
std::shared_ptr<internal::Relays> RelaysOf(const std::shared_ptr<KeyValueStore>& store) {
  if (store == nullptr) return nullptr;
  static std::mutex mutex;
  static auto* const known = new std::map<std::weak_ptr<KeyValueStore>,
                                          std::shared_ptr<internal::Relays>, std::owner_less<>>();
  std::lock_guard lock(mutex);
  for (auto entry = known->begin(); entry != known->end();) {
    entry = entry->first.expired() ? known->erase(entry) : std::next(entry);
  }
  auto& relays = (*known)[store];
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
  PJRT_BRIDGE_ASSIGN_OR_RETURN(internal::Values values,
                               internal::Exchange(kind, source, value, options.store.get(),
                                                  RelaysOf(options.store).get(), patience));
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
