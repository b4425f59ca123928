#include "base/text.h"
#include "job/launchers.h"

namespace pjrt_bridge::internal {
namespace {

// Ids from here up belong to the interactive, batch, extern and pending pseudo-steps.
constexpr int64_t kFirstReservedStep = 4294967290;
constexpr char kTasksPerNode[] = "SLURM_STEP_TASKS_PER_NODE";

// This host's entry in a list such as "2(x3),1", which must add up to the step.
StatusOr<int> TasksOnThisHost(const std::string& list, const Placement& step) {
  int64_t hosts = 0, tasks = 0;
  int here = 0;
  for (const std::string& entry : SplitList(list)) {
    size_t open = entry.find("(x");
    int count = ParseInteger(entry.substr(0, open)).value_or(0);
    int repeats =
        open == entry.npos ? 1 : ParseInteger(Trim(entry.substr(open + 2), ")")).value_or(0);
    if (count < 1 || repeats < 1 || tasks > kMaxProcesses) {
      tasks = -1;
      break;
    }
    if (hosts <= step.host_index) here = count;
    hosts += repeats;
    tasks += int64_t{count} * repeats;
  }
  if (hosts == step.host_count && tasks == step.process_count) return here;
  return InvalidArgumentError(StrCat(kTasksPerNode, "=", Quoted(list),
                                     " does not place SLURM_STEP_NUM_TASKS=", step.process_count,
                                     " tasks on SLURM_STEP_NUM_NODES=", step.host_count, " hosts."),
                              "Start the job with srun, and do not edit its variables.");
}

}  // namespace

bool InSlurmStep(const Host& host) {
  std::optional<std::string> step = host.Variable("SLURM_STEP_ID");
  if (!step) return false;
  int64_t id = ParseInteger<int64_t>(*step).value_or(0);
  return id >= 0 && id < kFirstReservedStep;
}

StatusOr<Placement> SlurmPlacement(const Host& host) {
  Placement step;
  step.source = "slurm";
  PJRT_BRIDGE_ASSIGN_OR_RETURN(step.process_count,
                               IntegerVariable(host, "SLURM_STEP_NUM_TASKS", 1, kMaxProcesses));
  int count = step.process_count;
  PJRT_BRIDGE_ASSIGN_OR_RETURN(step.process_index,
                               IntegerVariable(host, "SLURM_PROCID", 0, count - 1));
  PJRT_BRIDGE_ASSIGN_OR_RETURN(step.host_count,
                               IntegerVariable(host, "SLURM_STEP_NUM_NODES", 1, count, 1));
  PJRT_BRIDGE_ASSIGN_OR_RETURN(step.host_index,
                               IntegerVariable(host, "SLURM_NODEID", 0, step.host_count - 1, 0));
  step.local_process_count = (count - 1) / step.host_count + 1;
  if (auto list = host.Variable(kTasksPerNode)) {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(step.local_process_count, TasksOnThisHost(*list, step));
  }
  PJRT_BRIDGE_ASSIGN_OR_RETURN(
      step.local_process_index,
      IntegerVariable(host, "SLURM_LOCALID", 0, step.local_process_count - 1));
  return step;
}

StatusOr<std::string> FirstSlurmHost(const Host& host) {
  std::string list = host.Variable("SLURM_STEP_NODELIST").value_or("");
  std::string first;
  for (size_t at = 0; at < list.size() && list[at] != ','; ++at) {
    if (list[at] != '[') {
      first += list[at];
      continue;
    }
    size_t close = list.find(']', at);
    std::string number = list.substr(at + 1, list.find_first_of(",-]", at) - at - 1);
    if (close == list.npos || !IsDigits(number)) {
      first.clear();
      break;
    }
    first += number;
    at = close;
  }
  if (!first.empty()) return Trim(first);
  return InvalidArgumentError(
      StrCat("Cannot find the job's first host in SLURM_STEP_NODELIST=", Quoted(list), "."),
      "Set MASTER_ADDR to that host's name.");
}

}  // namespace pjrt_bridge::internal
