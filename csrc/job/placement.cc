#include <unistd.h>

#include <atomic>

#include "base/text.h"
#include "discovery/device_request.h"
#include "discovery/variables.h"
#include "job/launchers.h"

namespace pjrt_bridge {
namespace internal {
namespace {

// torchrun's variables, which our own launcher and most others set too. Where the local ones are
// missing, a job with no address beyond loopback is on one host, and any other has a process each.
StatusOr<Placement> TorchStylePlacement(const Host& host, const std::string& source) {
  Placement job;
  job.source = source;
  PJRT_BRIDGE_ASSIGN_OR_RETURN(int count, IntegerVariable(host, "WORLD_SIZE", 1, kMaxProcesses));
  PJRT_BRIDGE_ASSIGN_OR_RETURN(int rank, IntegerVariable(host, "RANK", 0, count - 1));
  std::string master = Lower(host.Variable("MASTER_ADDR").value_or("localhost"));
  bool one_host = master == "localhost" || StartsWith(master, "127.");
  PJRT_BRIDGE_ASSIGN_OR_RETURN(int local_count,
                               IntegerVariable(host, "LOCAL_WORLD_SIZE", 1, count, 0));
  int local_limit = local_count > 0 ? local_count : count;
  PJRT_BRIDGE_ASSIGN_OR_RETURN(
      int local, IntegerVariable(host, "LOCAL_RANK", 0, local_limit - 1,
                                 local_count > 0 || one_host ? rank % local_limit : 0));
  if (local_count == 0) local_count = one_host && local == rank ? count : local + 1;
  PJRT_BRIDGE_ASSIGN_OR_RETURN(int host_count,
                               IntegerVariable(host, "GROUP_WORLD_SIZE", 1, count, 0));
  PJRT_BRIDGE_ASSIGN_OR_RETURN(
      job.host_index,
      IntegerVariable(host, "GROUP_RANK", 0, (host_count > 0 ? host_count : count) - 1,
                      rank / local_count));
  job.process_index = rank;
  job.process_count = count;
  job.local_process_index = local;
  job.local_process_count = local_count;
  job.host_count =
      host_count > 0 ? host_count : std::max((count - 1) / local_count, job.host_index) + 1;
  return job;
}

StatusOr<Placement> OwnPlacement(const Host& host) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Placement job, TorchStylePlacement(host, "pjrt-bridge"));
  size_t share = SplitList(host.Variable(kWorkerShare).value_or("0")).size();
  PJRT_BRIDGE_ASSIGN_OR_RETURN(job.devices_per_process,
                               ParseDeviceCount(kWorkerShare, StrCat(share)));
  return job;
}

// Whether RANK and WORLD_SIZE come from a launcher that split each of the scheduler's tasks.
// Otherwise they were inherited from outside it, or copy it.
bool SplitsTasks(const Placement& inner, const Placement& scheduler) {
  int ratio = inner.process_count / scheduler.process_count;
  return ratio > 1 && ratio * scheduler.process_count == inner.process_count &&
         inner.process_index / ratio == scheduler.process_index;
}

// Each names one run of a launcher.
constexpr const char* kRunIds[] = {"TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE", "SLURM_STEP_ID"};

// Whether a launcher was started inside one of our workers.
bool HasInnerLauncher(const Host& host) {
  return std::any_of(std::begin(kRunIds), std::end(kRunIds), [&host](const char* name) {
    return host.Variable(name) && host.Variable(name) != host.Variable(StrCat(kOuterPrefix, name));
  });
}

}  // namespace

EnvironmentChanges RecordOuterLaunchers(const Host& host) {
  EnvironmentChanges record;
  for (const char* name : kRunIds) record[StrCat(kOuterPrefix, name)] = host.Variable(name);
  return record;
}

StatusOr<int> IntegerVariable(const Host& host, const std::string& name, int least, int most,
                              std::optional<int> fallback) {
  constexpr char kHint[] =
      "Start the job through its launcher, or unset the variables that an earlier one left.";
  std::optional<std::string> text = host.Variable(name);
  if (!text && fallback) return *fallback;
  if (!text) {
    return InvalidArgumentError(
        StrCat(name, " is not set, though other variables of its launcher are."), kHint);
  }
  std::optional<int> value = ParseInteger(*text);
  if (value && *value >= least && *value <= most) return *value;
  return InvalidArgumentError(StrCat(name, "=", Quoted(*text), " must be a whole number from ",
                                     least, " to ", most, " in this job."),
                              kHint);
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
    for (const char* prefix :
         {"RANK=", "SLURM_STEP_ID=", "OMPI_COMM_WORLD_", "TORCHELASTIC_RUN_ID=", kLaunchKind}) {
      if (StartsWith(entries[index], prefix)) return true;
    }
    if (index < kRemembered) known[index] = entries[index];
  }
  return false;
}

}  // namespace internal

StatusOr<Placement> DetectPlacement(const Host& host) {
  using namespace internal;
  if (host.Variable(kLaunchKind) && !HasInnerLauncher(host)) return OwnPlacement(host);
  if (host.Variable("TORCHELASTIC_RUN_ID")) return TorchStylePlacement(host, "torchrun");

  bool has_rank = host.Variable("RANK") && host.Variable("WORLD_SIZE");
  // mpirun comes before Slurm: inside a job, srun starts only its daemons.
  bool under_mpi = host.Variable("OMPI_COMM_WORLD_RANK") || host.Variable("OMPI_COMM_WORLD_SIZE");
  if (!under_mpi && !InSlurmStep(host)) {
    return has_rank ? TorchStylePlacement(host, "env") : Placement();
  }
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Placement scheduler,
                               under_mpi ? MpiPlacement(host) : SlurmPlacement(host));
  if (has_rank && host.Variable("LOCAL_RANK")) {
    StatusOr<Placement> inner = TorchStylePlacement(host, "env");
    if (inner.ok() && SplitsTasks(*inner, scheduler)) return inner;
  }
  return scheduler;
}

}  // namespace pjrt_bridge
