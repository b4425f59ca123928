#pragma once

#include <sys/types.h>

#include "pjrt_bridge/status.h"

// A forked child has its parent's plugin state and locks but none of its threads, so any use
// would hang. Comparing pids catches every fork, including those that run no fork handler.
namespace pjrt_bridge::internal {

// Marks this process as the owner of plugin state. Make one before taking any lock that is held
// while a plugin works, and only after CheckNotForked().
class PluginClaim {
 public:
  PluginClaim();
  PluginClaim(const PluginClaim&) = delete;
  ~PluginClaim();

  // Makes the claim last as long as the process, as a loaded plugin does.
  void Keep();
};

// Whether this process or one that it was forked from holds a claim.
bool PluginClaimed();
// Whether the claim is another process's.
bool InheritedPlugin();
// FailedPrecondition if it is.
PJRT_BRIDGE_API Status CheckNotForked();

// Keeps the outcome of the latest attempt at a client, for a forked child's error.
void NoteClientAttempt(const Status& outcome);

// The process that loaded the core. Under any other pid, some other library may have started a
// driver before the fork.
pid_t LoaderPid();
// For a worker forked from a template that was checked to be clean.
void ResetLoaderPid();

}  // namespace pjrt_bridge::internal
