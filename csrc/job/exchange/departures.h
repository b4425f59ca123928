#pragma once

#include "job/exchange/call.h"

// Notes, in a launch's directory, of the replicas that will make no more calls. A note that cannot
// be written is dropped: the wait that it would have ended then runs to its timeout.
namespace pjrt_bridge::internal {

PJRT_BRIDGE_API void NoteReturned(const std::string& directory, int ordinal);

// For replicas that are called again. While none of the `count` is in an exchange, forgets which
// have returned, and whatever round they had reached.
PJRT_BRIDGE_API void RestartExchanges(const std::string& directory, int count);

// `exit_code` is negative for a signal.
PJRT_BRIDGE_API void NoteExited(const std::string& directory, int process_index, int exit_code);

// Costs the same however many ranks there are. While it is false, CheckNoneGone() finds nothing.
bool AnyHasGone(const std::string& directory);

// Unavailable, for the first of the `absent` members that has gone. Sets `peer_failed` if that one
// was killed or exited with an error.
Status CheckNoneGone(const std::string& directory, const std::string& what, const Member& self,
                     const std::vector<int>& absent, bool& peer_failed);

}  // namespace pjrt_bridge::internal
