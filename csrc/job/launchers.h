#pragma once

#include "pjrt_bridge/placement.h"

// Reading each launcher's variables.
namespace pjrt_bridge::internal {

// The most processes that a job may have. Times kMaxDevices, it still fits an int.
inline constexpr int kMaxProcesses = 1 << 20;

// A variable that must hold an integer from `least` to `most`. With a `fallback` it may be unset.
StatusOr<int> IntegerVariable(const Host& host, const std::string& name, int least, int most,
                              std::optional<int> fallback = std::nullopt);

// The variables by which a worker tells the launchers around ours from one inside it.
EnvironmentChanges RecordOuterLaunchers(const Host& host);

// False in a bare sbatch or salloc shell, which has some of the variables but no peers.
bool InSlurmStep(const Host& host);
StatusOr<Placement> SlurmPlacement(const Host& host);
// The first host of a list such as "node[001,007-015],host2".
StatusOr<std::string> FirstSlurmHost(const Host& host);

StatusOr<Placement> MpiPlacement(const Host& host);

// False only if DetectPlacement would certainly find no launch. Allocates nothing.
bool EnvironmentMayHoldLaunch();

}  // namespace pjrt_bridge::internal
