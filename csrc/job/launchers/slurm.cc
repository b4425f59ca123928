#include "base/lineage.h"
#include "job/launchers/slurm_gpus.h"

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

// In `srun --pty bash` only task 0 has the terminal, and the other tasks' shells end at once. But
// a step started from that shell inherits SLURM_PTY_PORT, and `srun --pty python` has live peers.
// Only an interactive shell both reads a terminal and puts its commands in groups of their own.
bool InShellOfPty(const Host& host) {
  if (!host.Variable("SLURM_PTY_PORT") || host.Variable("SLURM_PROCID") != "0") return false;
  int task = ParseInteger(host.Variable("SLURM_TASK_PID").value_or("")).value_or(0);
  if (task == getpgrp()) return false;
  std::error_code unknown;
  auto input = std::filesystem::read_symlink(StrCat("/proc/", task, "/fd/0"), unknown);
  return unknown || StartsWith(input.string(), "/dev/pts/");
}

// The step of this job that the process is in, such as "3" or "batch", by the title of Slurm's
// daemon or by the cgroup. Nothing if neither shows, as in some containers.
std::optional<std::string> StepAround(const Host& host) {
  std::string job = host.Variable("SLURM_JOB_ID").value_or("");
  auto word_after = [](const std::string& text, const std::string& start) {
    size_t at = text.find(start);
    if (at == text.npos) return std::optional<std::string>();
    at += start.size();
    return std::optional(text.substr(at, text.find_first_of("]/ \n", at) - at));
  };
  for (const Process& process : Lineage()) {
    if (auto step = word_after(process.Command()[0], "slurmstepd: [" + job + ".")) return step;
  }
  return word_after(host.Read("/proc/self/cgroup"), "/job_" + job + "/step_");
}

// A batch job keeps the SLURM_STEP_ variables of a step that submitted it. Slurm makes its script
// task 0, alone on the first host, so where the step does not show we look for a contradiction.
bool InBatchScript(const Host& host) {
  if (host.Variable("SLURM_PROCID") != "0") return false;
  if (auto step = StepAround(host)) return *step == "batch";
  // A heterogeneous job's variables describe only one of its parts.
  if (host.Variable("ENVIRONMENT") != "BATCH" || host.Variable("SLURM_HET_SIZE")) return false;
  auto number = [&](const char* name) { return ParseInteger(host.Variable(name).value_or("")); };
  std::optional<int> allocated = number("SLURM_JOB_NUM_NODES");
  if (allocated && number("SLURM_STEP_NUM_NODES") > allocated) return true;
  if (host.Variable("SLURM_NODEID") != "0") return false;
  std::optional<std::string> here = host.Variable("SLURMD_NODENAME");
  StatusOr<std::string> first = kSlurm.FirstHost(host);
  if (here && first.ok() && *here != *first) return true;
  StatusOr<Placement> step = kSlurm.Place(host);
  return host.Variable("SLURM_GTIDS") == "0" && step.ok() && step->local_process_count > 1;
}

constexpr class : public OuterLauncher {
  const char* source() const override { return "slurm"; }
  const char* marker() const override { return "SLURM_STEP_ID"; }
  VariableNames run_variables() const override { return {marker()}; }

  // A bare sbatch or salloc shell has some of the variables, but no peers.
  bool Started(const Host& host) const override {
    std::optional<std::string> step = host.Variable(marker());
    if (!step) return false;
    int64_t id = ParseInteger<int64_t>(*step).value_or(0);
    return id >= 0 && id < kFirstReservedStep && !InShellOfPty(host) && !InBatchScript(host);
  }

  GpuBinding Binding(const Host& host, const Placement& step, int visible) const override {
    return SlurmGpuBinding(host, step, visible);
  }

  std::optional<std::string> WarnOfPeers(const Host& host, int host_count) const override {
    int allocated = ParseInteger(host.Variable("SLURM_JOB_NUM_NODES").value_or("")).value_or(1);
    if (allocated <= host_count) return std::nullopt;
    return StrCat("Slurm allocated ", allocated, " hosts, but this launch uses ", host_count,
                  ". To use them all, start it with `srun --ntasks-per-node=1`.");
  }

  std::string JobName(const Host& host) const override {
    return StrCat(host.Variable("SLURM_JOB_ID").value_or(""), ".",
                  host.Variable(marker()).value_or(""));
  }

  StatusOr<int> Port(const Host& host) const override {
    return DerivedPort(host.Variable("SLURM_JOB_ID").value_or(""),
                       ParseInteger(host.Variable(marker()).value_or("")).value_or(0));
  }

  StatusOr<Placement> Place(const Host& host) const override {
    Placement step;
    step.source = source();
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

  // From a list such as "node[001,007-015],host2".
  StatusOr<std::string> FirstHost(const Host& host) const override {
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
} slurm;

}  // namespace

const OuterLauncher& kSlurm = slurm;

}  // namespace pjrt_bridge::internal
