#pragma once

#include "pjrt_bridge/placement.h"

// What differs between the launchers that may have started this process.
namespace pjrt_bridge::internal {

// The most processes that a job may have. Times kMaxDevices, it still fits an int.
inline constexpr int kMaxProcesses = 1 << 20;

using VariableNames = std::vector<std::string>;

// What a launcher's variables tell of the GPUs that it gave this host's tasks.
struct GpuBinding {
  std::optional<int> on_host;  // How many they have among them.
  // Which of its visible GPUs this task should take, so that tasks do not pick the same one.
  std::optional<int> position;
  bool repeats = false;  // Whether it was told to give two tasks the same one.
};

// The descriptor of one launcher. Descriptors are constants with no state, so they can be used in
// any thread and after any fork.
class OuterLauncher {
 public:
  // Placement::source.
  virtual const char* source() const = 0;
  // How the name of one of its variables begins. Without such a variable it started nothing.
  virtual const char* marker() const = 0;
  // Whether this process is, or descends from, one of its tasks. By default, if `marker` is set.
  virtual bool Started(const Host& host) const;
  virtual StatusOr<Placement> Place(const Host& host) const = 0;
  // Whether RANK and WORLD_SIZE, which give `inner`, count in place of `own`. By default, if they
  // split each task into several ranks. Otherwise they were inherited, or copy this launcher's.
  virtual bool YieldsTo(const Host& host, const StatusOr<Placement>& own,
                        const Placement& inner) const;
  // If one of these has changed since our worker began, this launcher ran inside that worker.
  virtual VariableNames run_variables() const { return {}; }
  // Whether its variables came with the submission of the job that began as `scheduled`, and so
  // describe a task of some other job. See AsScheduled(). By default, never.
  virtual bool PredatesJob(const Host&, const Host& /*scheduled*/) const { return false; }

  // Whether a task that is alone on its host may start workers.
  virtual bool allows_fan_out() const { return true; }
  // How many workers the job asks of each host, if it says.
  virtual std::optional<int> WorkersPerHost(const Host&) const { return std::nullopt; }
  // Whether the local and host counts are only guesses.
  virtual bool GuessesHosts(const Host&) const { return false; }
  // For a task that sees `visible` GPUs.
  virtual GpuBinding Binding(const Host&, const Placement&, int /*visible*/) const { return {}; }
  // For a launch of `host_count` hosts from a process that it did not place: a warning of peers
  // that the launch leaves out.
  virtual std::optional<std::string> WarnOfPeers(const Host&, int /*host_count*/) const {
    return std::nullopt;
  }

  // Alike in all the tasks of a job, and unlike that of other jobs. Empty if nothing names it.
  virtual std::string JobName(const Host&) const { return ""; }
  // Where rank 0 runs, for a job of several hosts. By default, an error that asks for MASTER_ADDR.
  virtual StatusOr<std::string> FirstHost(const Host& host) const;
  // The port to meet on if MASTER_PORT is unset. By default, derived from the job's name.
  virtual StatusOr<int> Port(const Host& host) const;

 protected:
  ~OuterLauncher() = default;
  // How to give every task MASTER_ADDR.
  virtual const char* export_example() const { return "export MASTER_ADDR=host0"; }
};

extern const OuterLauncher& kNoLauncher;
extern const OuterLauncher& kOwnLauncher;
extern const OuterLauncher& kTorchrun;
extern const OuterLauncher& kDeepSpeed;
extern const OuterLauncher& kPlainVariables;
extern const OuterLauncher& kOpenMpi;
extern const OuterLauncher& kHydra;
extern const OuterLauncher& kJsrun;
extern const OuterLauncher& kFlux;
extern const OuterLauncher& kPals;
extern const OuterLauncher& kPmi;
extern const OuterLauncher& kSlurm;
extern const OuterLauncher& kKubeflow;
extern const OuterLauncher& kIndexedJob;
extern const OuterLauncher& kSageMaker;

// The descriptor that gave `placement`.
const OuterLauncher& LauncherOf(const Placement& placement);

// Whether our own launcher started the process.
inline bool IsOurs(const Placement& placement) { return &LauncherOf(placement) == &kOwnLauncher; }

// The variables by which a worker tells the launchers around ours from one inside it.
EnvironmentChanges RecordOuterLaunchers(const Host& host);

// Every launcher's WarnOfPeers().
std::vector<std::string> WarningsOfPeers(const Host& host, int host_count);

// False only if DetectPlacement would certainly find no launch. Allocates nothing.
bool EnvironmentMayHoldLaunch();

// For descriptors.

// A variable that must hold an integer from `least` to `most`. With a `fallback` it may be unset.
StatusOr<int> IntegerVariable(const Host& host, const std::string& name, int least, int most,
                              std::optional<int> fallback = std::nullopt);

// The first of `names` that is set.
std::optional<std::string> FirstSet(const Host& host, const VariableNames& names);

// Whether some of `names` are set, and all are alike on both.
bool SameIn(const Host& one, const Host& other, const VariableNames& names);

// A port that differs between consecutive jobs, and between the steps of one.
int DerivedPort(const std::string& job, uint32_t step = 0);

}  // namespace pjrt_bridge::internal
