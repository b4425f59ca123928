#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <thread>

#include "pjrt_bridge/status.h"

namespace pjrt_bridge::internal {

// How long one call may wait, and what may cut the wait short.
class Patience {
 public:
  using Seconds = std::chrono::duration<double>;
  // Runs its argument, which blocks for a moment, and says whether to go on. Python lets go of the
  // GIL in it and then handles signals.
  using Blocker = std::function<bool(const std::function<void()>&)>;

  static constexpr Seconds kLongestBlock{0.05};

  explicit Patience(Seconds timeout, Blocker blocker = nullptr)
      : timeout_(timeout), blocker_(std::move(blocker)) {}

  // For a further wait, from now.
  Patience Renewed(Seconds timeout) const { return Patience(timeout, blocker_); }

  Seconds timeout() const { return timeout_; }
  Seconds waited() const { return std::chrono::steady_clock::now() - start_; }
  bool expired() const { return waited() >= timeout_; }
  // How long the next block may last.
  Seconds slice() const { return std::clamp(timeout_ - waited(), Seconds(0), kLongestBlock); }

  Status Block(const std::function<void()>& block) const {
    if (blocker_ ? blocker_(block) : (block(), true)) return OkStatus();
    return Status(StatusCode::kCancelled, "The wait for the other ranks was interrupted.");
  }

  // Sleeps between two looks at a store, for so short a time that it adds little to the wait.
  Status Pause() const {
    Seconds pause = std::min(std::max(waited() / 16, Seconds(50e-6)), slice());
    return Block([pause] { std::this_thread::sleep_for(pause); });
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  Seconds timeout_;
  Blocker blocker_;
};

}  // namespace pjrt_bridge::internal
