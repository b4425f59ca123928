#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "pjrt_bridge/key_value_store.h"

// Small values between the job's replicas, with no client. Every replica must make the same calls
// in the same order, from one thread at a time, and each call returns only once all have made it.
// A process with several replicas makes each call on a thread for each: see BindThreadToReplica().
//
// DeadlineExceeded names the replicas that had not arrived, Unavailable one that has gone, and
// FailedPrecondition one that made another call. After a timeout or Cancelled, make the call again
// with the same value, or have every replica go on to a call of another kind. A call that could get
// the values of another step is FailedPrecondition, and so is any call in a replica's child
// process. In a job of one replica, every call returns at once.
namespace pjrt_bridge {

// A longer value is InvalidArgument.
inline constexpr size_t kMaxExchangeBytes = size_t{64} << 20;

struct ExchangeOptions {
  std::chrono::duration<double> timeout = std::chrono::minutes(30);
  // Needed unless the job is one of our launches on one host. Pass the same object each time.
  std::shared_ptr<KeyValueStore> store;
  // Asked on the calling thread, at least every 50 ms of a wait. True ends the call as Cancelled,
  // unless every replica has arrived by then.
  std::function<bool()> interrupted;
};

PJRT_BRIDGE_API Status Barrier(const ExchangeOptions& options = {});

// The value of the replica whose global ordinal is `source`. Other replicas' values are ignored.
PJRT_BRIDGE_API StatusOr<std::string> Broadcast(std::string_view value, int source = 0,
                                                const ExchangeOptions& options = {});

// Every replica's value, in ordinal order.
PJRT_BRIDGE_API StatusOr<std::vector<std::string>> AllGather(std::string_view value,
                                                             const ExchangeOptions& options = {});

}  // namespace pjrt_bridge
