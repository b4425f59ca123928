#pragma once

// The variables through which a launch speaks to its workers. They are not for users to set.
namespace pjrt_bridge::internal {

// "spawn" or "run": marks a worker of ours.
inline constexpr char kLaunchKind[] = "PJRT_BRIDGE_LAUNCH";
// The worker's device indices, numbered as it sees them.
inline constexpr char kWorkerShare[] = "PJRT_BRIDGE_SHARE";
// The value of PJRT_DEVICE, if the launch detected it and the user did not ask for it.
inline constexpr char kDetectedDevice[] = "PJRT_BRIDGE_DETECTED";
// Comes before the names of the variables in RecordOuterLaunchers().
inline constexpr char kOuterPrefix[] = "PJRT_BRIDGE_OUTER_";
// Patterns, one to a line, for the driver nodes of accelerators that the template does not have.
inline constexpr char kDriverNodes[] = "PJRT_BRIDGE_DRIVER_NODES";
// Across hosts: the name that the outer launcher gives the job, if any.
inline constexpr char kJobName[] = "PJRT_BRIDGE_JOB";
// Across hosts: which of its caller's launches this is. See Card in job/exchange/meeting.h.
inline constexpr char kLaunchIdentity[] = "PJRT_BRIDGE_LAUNCH_ID";
// In a job of several slices: their shape, which all must share, a space, and this one's first
// host.
inline constexpr char kSliceShape[] = "PJRT_BRIDGE_SLICE";
// A directory private to the launch on this host.
inline constexpr char kLaunchDirectory[] = "PJRT_BRIDGE_LAUNCH_DIR";

}  // namespace pjrt_bridge::internal
