#include "base/fork_guard.h"

#include <unistd.h>

#include <atomic>

#include "base/published.h"
#include "base/text.h"

namespace pjrt_bridge::internal {
namespace {

// While claim_count is above 0, owner_pid is the process that has loaded a plugin or may hold a
// lock around one. The pid is written before the count, and the count before the lock is taken, so
// a child forked at any moment either sees the claim or has inherited no held lock.
std::atomic<pid_t> owner_pid{0};
std::atomic<int> claim_count{0};
std::atomic<pid_t> loader_pid{getpid()};
Published<std::string> failed_attempt;

}  // namespace

PluginClaim::PluginClaim() {
  owner_pid = getpid();
  ++claim_count;
}

PluginClaim::~PluginClaim() { --claim_count; }

void PluginClaim::Keep() { ++claim_count; }

bool PluginClaimed() { return claim_count > 0; }

bool InheritedPlugin() { return PluginClaimed() && owner_pid != getpid(); }

Status CheckNotForked() {
  if (!InheritedPlugin()) return OkStatus();
  const std::string* failure = failed_attempt.Get();
  return FailedPreconditionError(
      StrCat("Cannot use PJRT in process ", getpid(), ": it was forked from process ",
             owner_pid.load(), " after that one loaded a plugin, and a plugin does not survive a ",
             "fork.", failure ? " The parent had no client either. " + *failure : ""),
      "Start workers with pjrt_bridge.spawn, or with multiprocessing's \"spawn\" method, or fork "
      "before the first use of a device. Counting, such as world_size(), still works here.");
}

void NoteClientAttempt(const Status& outcome) {
  if (outcome.ok()) {
    failed_attempt.Clear();
  } else {
    failed_attempt.Set(outcome.message());
  }
}

pid_t LoaderPid() { return loader_pid; }

void ResetLoaderPid() { loader_pid = getpid(); }

}  // namespace pjrt_bridge::internal
