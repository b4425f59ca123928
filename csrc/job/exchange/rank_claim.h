#pragma once

#include "pjrt_bridge/placement.h"

namespace pjrt_bridge::internal {

// A process that a rank starts inherits the rank's variables, and so seems to be that rank. The
// rank is the outermost process with those variables that has loaded this library. A shell or
// another wrapper has not, so each program that it runs is the rank in turn.
//
// FailedPrecondition, beginning with `what`, if this process is not the rank. It also calls
// LockRank(). `forked_from` is a process known to have had the same placement, or 0.
Status ClaimRank(const std::string& what, const Placement& placement, const Host& host,
                 int forked_from);

// In one of our launches, keeps every other process from claiming the rank until this one exits or
// calls exec. False if another has done so. For one thread at a time.
bool LockRank(const Placement& placement);

// Whether the two are the same process of the same kind of job.
bool SamePlace(const Placement& one, const Placement& other);

}  // namespace pjrt_bridge::internal
