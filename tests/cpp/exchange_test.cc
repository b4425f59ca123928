// The replicas are threads of this process, so that TSan sees both sides of every exchange.
#include "pjrt_bridge/exchange.h"

#include <unistd.h>

#include <filesystem>
#include <future>
#include <random>

#include "testing.h"

namespace pjrt_bridge {

constexpr int kReplicas = 3;

// The variables of a worker that owns three devices.
struct InWorker {
  static std::string Directory() {
    return std::filesystem::temp_directory_path() / ("exchange-" + std::to_string(getpid()));
  }
  InWorker() {
    setenv("PJRT_BRIDGE_LAUNCH", "spawn", 1);
    setenv("PJRT_BRIDGE_LAUNCH_DIR", Directory().c_str(), 1);
    setenv("PJRT_BRIDGE_SHARE", "0,1,2", 1);
    setenv("RANK", "0", 1);
    setenv("WORLD_SIZE", "1", 1);
  }
  ~InWorker() { std::filesystem::remove_all(Directory()); }
};
BOOST_GLOBAL_FIXTURE(InWorker);

template <typename Work>
auto OnEachReplica(Work work) {
  std::vector<std::future<decltype(work(0))>> threads;
  for (int index = 0; index < kReplicas; ++index) {
    threads.push_back(std::async(std::launch::async, [=] {
      (void)BindThreadToReplica(index);
      return work(index);
    }));
  }
  std::vector<decltype(work(0))> results;
  for (auto& thread : threads) results.push_back(thread.get());
  return results;
}

// The launch's own store, and one that is passed in.
std::vector<ExchangeOptions> BothStores() {
  std::vector<ExchangeOptions> both(2);
  both[0].timeout = both[1].timeout = std::chrono::minutes(1);
  both[1].store = MakeDirectoryStore(InWorker::Directory() + "/given");
  return both;
}

BOOST_AUTO_TEST_CASE(BytesArriveWholeAndInOrder) {
  for (const ExchangeOptions& options : BothStores()) {
    auto right = OnEachReplica([&](int index) {
      bool same = true;
      for (int step = 0; step < 60; ++step) {
        auto value = [&](int of) { return std::string(step % 20 ? step - 1 : 1 << 21, char(of)); };
        auto all = AllGather(value(index), options);
        auto one = Broadcast(value(index), step % kReplicas, options);
        same &= all.ok() && *all == std::vector{value(0), value(1), value(2)};
        same &= one.ok() && *one == value(step % kReplicas) && Barrier(options).ok();
      }
      return same;
    });
    BOOST_TEST(right == std::vector<bool>(kReplicas, true));
  }
}

BOOST_AUTO_TEST_CASE(CallsThatTimeOutAsOthersArriveStayInStep) {
  for (const ExchangeOptions& patient : BothStores()) {
    auto right = OnEachReplica([&](int index) {
      std::minstd_rand random(index + 1);
      bool same = true;
      for (int step = 0; same && step < 200; ++step) {
        std::string value = std::to_string(step);
        ExchangeOptions hasty = patient;
        hasty.timeout = std::chrono::microseconds(1 + random() % 60);
        auto all = AllGather(value, hasty);
        while (all.status().code() == StatusCode::kDeadlineExceeded &&
               hasty.timeout < patient.timeout) {
          hasty.timeout *= 2;
          all = AllGather(value, hasty);
        }
        same = all.ok() && *all == std::vector(kReplicas, value);
      }
      return same;
    });
    BOOST_TEST(right == std::vector<bool>(kReplicas, true));
  }
}

BOOST_AUTO_TEST_CASE(AReplicaThatSkipsACallIsNotMatchedWithThoseThatMakeIt) {
  for (const ExchangeOptions& options : BothStores()) {
    ExchangeOptions hasty = options;
    hasty.timeout = std::chrono::milliseconds(1);
    BOOST_TEST(Fails(AllGather("first", hasty).status(), StatusCode::kDeadlineExceeded, "timed"));
    auto statuses = OnEachReplica([&](int index) {
      Status mixed = AllGather(index == 0 ? "second" : "first", options).status();
      return std::pair(mixed, Barrier(options));
    });
    for (const auto& [mixed, next] : statuses) {
      BOOST_TEST(Fails(mixed, StatusCode::kFailedPrecondition, "would mix two steps"));
      BOOST_TEST(next.ok());
    }
  }
}

BOOST_AUTO_TEST_CASE(AWaitEndsAtItsTimeoutOrWhenInterrupted) {
  for (ExchangeOptions options : BothStores()) {
    options.timeout = std::chrono::milliseconds(20);
    BOOST_TEST(Fails(Barrier(options), StatusCode::kDeadlineExceeded, "ranks 1, 2 had not"));
    options.timeout = std::chrono::minutes(1);
    options.interrupted = [] { return true; };
    BOOST_TEST(Fails(Barrier(options), StatusCode::kCancelled, "interrupted"));
  }
}

BOOST_AUTO_TEST_CASE(BadArgumentsAreRefusedAtOnce) {
  std::string too_long(kMaxExchangeBytes + 1, 'x');
  BOOST_TEST(Fails(AllGather(too_long).status(), StatusCode::kInvalidArgument, "64 MiB"));
  BOOST_TEST(Fails(Broadcast("", kReplicas).status(), StatusCode::kInvalidArgument, "0 to 2"));
}

}  // namespace pjrt_bridge
