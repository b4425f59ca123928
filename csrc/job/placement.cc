// Which launcher counts, where several have left their variables.
#include <unistd.h>

#include <array>
#include <atomic>

#include "base/text.h"
#include "discovery/variables.h"
#include "job/outer_launcher.h"
#include "job/submission.h"

namespace pjrt_bridge {
namespace internal {
namespace {

// Each may run inside those after it. In a Slurm job srun starts only the daemons of an mpirun, and
// Flux and Slurm may set the variables of PALS and PMI as well as their own.
auto InnermostFirst() {
  return std::array{&kOwnLauncher, &kTorchrun,   &kDeepSpeed, &kOpenMpi,       &kHydra,
                    &kJsrun,       &kFlux,       &kSlurm,     &kPals,          &kPmi,
                    &kKubeflow,    &kIndexedJob, &kSageMaker, &kPlainVariables};
}

bool StartedInThisJob(const OuterLauncher& launcher, const Host& host) {
  if (!launcher.Started(host)) return false;
  std::optional<Host> scheduled = AsScheduled(host);
  return !scheduled || !launcher.PredatesJob(host, *scheduled);
}

bool RanInsideWorker(const OuterLauncher& launcher, const Host& host) {
  VariableNames names = launcher.run_variables();
  return std::any_of(names.begin(), names.end(),
                     [&host](const std::string& name) {
                       return host.Variable(name) &&
                              host.Variable(name) != host.Variable(StrCat(kOuterPrefix, name));
                     }) &&
         StartedInThisJob(launcher, host);
}

}  // namespace

const OuterLauncher& LauncherOf(const Placement& placement) {
  for (const OuterLauncher* launcher : InnermostFirst()) {
    if (placement.source == launcher->source()) return *launcher;
  }
  return kNoLauncher;
}

EnvironmentChanges RecordOuterLaunchers(const Host& host) {
  EnvironmentChanges record;
  for (const OuterLauncher* launcher : InnermostFirst()) {
    for (const std::string& name : launcher->run_variables()) {
      record[StrCat(kOuterPrefix, name)] = host.Variable(name);
    }
  }
  return record;
}

std::vector<std::string> WarningsOfPeers(const Host& host, int host_count) {
  std::vector<std::string> warnings;
  for (const OuterLauncher* launcher : InnermostFirst()) {
    if (auto warning = launcher->WarnOfPeers(host, host_count)) warnings.push_back(*warning);
  }
  return warnings;
}

// This is the cost of world_size() outside a launch. A variable that changes gets a new pointer, so
// the text is read only when the pointers differ from those last found free of a launch.
bool EnvironmentMayHoldLaunch() {
  constexpr size_t kRemembered = 512;
  static std::atomic<const char*> known[kRemembered + 1];  // The last stays null.
  char** entries = environ;
  if (entries == nullptr) return false;
  size_t same = 0;
#pragma GCC unroll 8
  for (; entries[same] != nullptr; ++same) {
    if (entries[same] != known[same].load(std::memory_order_relaxed)) break;
  }
  for (size_t index = same; entries[index] != nullptr; ++index) {
    std::string_view entry = entries[index];
    for (const OuterLauncher* launcher : InnermostFirst()) {
      if (StartsWith(entry, launcher->marker())) return true;
    }
    if (index < kRemembered) known[index] = entries[index];
  }
  return false;
}

}  // namespace internal

StatusOr<Placement> DetectPlacement(const Host& host) {
  using namespace internal;
  if (StartedInThisJob(kOwnLauncher, host)) {
    for (const OuterLauncher* launcher : InnermostFirst()) {
      if (RanInsideWorker(*launcher, host)) return launcher->Place(host);
    }
    return kOwnLauncher.Place(host);
  }
  for (const OuterLauncher* launcher : InnermostFirst()) {
    if (!StartedInThisJob(*launcher, host)) continue;
    StatusOr<Placement> own = launcher->Place(host);
    if (!StartedInThisJob(kPlainVariables, host)) return own;
    StatusOr<Placement> inner = kPlainVariables.Place(host);
    return inner.ok() && launcher->YieldsTo(host, own, *inner) ? inner : own;
  }
  return Placement();
}

}  // namespace pjrt_bridge
