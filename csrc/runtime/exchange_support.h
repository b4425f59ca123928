#pragma once

#include "job/exchange/relay.h"

// The job's store, as the bindings and the client need it. No part of the public API.
namespace pjrt_bridge::internal {

// Whether the job is one of our launches on one host, which has a store of its own.
bool HasOwnStore(const Placement& placement);
// A KeyValueStore in that launch's directory. In any other job, an error that says that `what`
// needs a store.
StatusOr<std::shared_ptr<KeyValueStore>> OwnStore(const std::string& what,
                                                  const Placement& placement, const Host& host);

// Whether exchanges in this job must be given a store.
PJRT_BRIDGE_API StatusOr<bool> NeedsStore();

// While it is on, the process takes part in exchanges as one, however many replicas it has, and
// ranks there are process indices. For a program that drives all its devices from one thread.
// Returns the earlier setting.
PJRT_BRIDGE_API bool ExchangeByProcess(bool on);

// Tells the launch's other replicas that the calling one will make no more calls.
PJRT_BRIDGE_API void NoteReturn();

// What this process's replicas remember of one store. Thread-safe.
class Relays;
PJRT_BRIDGE_API std::shared_ptr<Relays> MakeRelays();

// The calling replica's place among those who exchange.
PJRT_BRIDGE_API StatusOr<Member> CurrentMember();

// For a value past kMaxExchangeBytes.
PJRT_BRIDGE_API Status TooLongError(size_t size);

// What a call needs besides its arguments, and what it tells besides its result.
struct CallContext {
  Patience patience;
  KeyValueStore* store = nullptr;            // Null for the launch's own.
  std::shared_ptr<Relays> relays = nullptr;  // An exchange needs those of `store`.
  int line = 0;                              // See Contribution.
  bool is_given_up = false;                  // See Contribution.
  bool peer_failed = false;  // Set if the call failed because a rank was killed or exited in error.
};

// The exchange behind the public functions, with no limit on the value.
PJRT_BRIDGE_API StatusOr<Values> Exchange(ExchangeCall::Kind kind, int source,
                                          std::string_view value, CallContext& context);

// Says that the values of this thread's last successful Exchange() did not reach the program.
PJRT_BRIDGE_API void NoteResultLost();

// A prefix for keys, which `count` callers get alike and nobody had before.
PJRT_BRIDGE_API StatusOr<std::string> AgreeOnPrefix(const std::string& what, int rank, int count,
                                                    CallContext& context);

// A replica that is in Exchange() or AgreeOnPrefix().
struct ExchangeWait {
  int rank;
  std::string what;
  uint64_t round;  // 0 in a meeting.
  double seconds;
  std::optional<std::vector<int>> absent;  // Nothing if only a store could tell.
};

// Those of this process. For any thread; it waits for no rank and no store.
PJRT_BRIDGE_API std::vector<ExchangeWait> ExchangeWaits();

}  // namespace pjrt_bridge::internal
