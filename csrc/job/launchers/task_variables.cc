// PALS, Flux, jsrun, and any other launcher that speaks PMI.
#include "job/launchers/task_variables.h"

#include "base/text.h"

namespace pjrt_bridge::internal {
namespace {

// The variable to read: the first of `names` that is set, else `last`, which may be unset.
std::string Among(const Host& host, const VariableNames& names, const std::string& last) {
  return FirstSet(host, names).value_or(last);
}

}  // namespace

bool NumbersTasks::Started(const Host& host) const {
  Variables names = variables();
  std::optional<std::string> rank = FirstSet(host, names.rank);
  return rank && (host.Variable(*rank) != "0" || FirstSet(host, names.count) ||
                  host.Variable("WORLD_SIZE") ||
                  host.Variable(Among(host, names.local_count, "")).value_or("1") != "1");
}

StatusOr<Placement> NumbersTasks::Place(const Host& host) const {
  Variables names = variables();
  std::string rank = Among(host, names.rank, names.rank[0]);
  std::string count = Among(host, names.count, "WORLD_SIZE");
  std::string local_rank = Among(host, names.local_rank, "LOCAL_RANK");
  std::string local_count = Among(host, names.local_count, "LOCAL_WORLD_SIZE");
  std::string host_count = Among(host, names.host_count, "");

  bool alone = host.Variable(count) == "1";
  std::vector<std::string> missing;
  if (!host.Variable(count)) missing.push_back("WORLD_SIZE (the number of tasks)");
  if (!alone && !host.Variable(local_count) && !host.Variable(host_count)) {
    missing.push_back("LOCAL_WORLD_SIZE (the number of tasks on each host)");
  }
  if (!alone && !host.Variable(local_rank) && host.Variable(local_count) != "1") {
    missing.push_back("LOCAL_RANK (the task's index on its host)");
  }
  if (!missing.empty()) {
    return InvalidArgumentError(
        StrCat(rank, "=", Quoted(host.Variable(rank).value_or("")),
               " shows that this process is one task of several, but its launcher (", source(),
               ") does not say enough to join them."),
        StrCat("Export ", Join(missing, " and "), " to every task. If each task is a job of its ",
               "own, unset ", rank, "."));
  }

  Placement job;
  job.source = source();
  PJRT_BRIDGE_ASSIGN_OR_RETURN(int tasks, IntegerVariable(host, count, 1, kMaxProcesses));
  job.process_count = tasks;
  PJRT_BRIDGE_ASSIGN_OR_RETURN(job.process_index, IntegerVariable(host, rank, 0, tasks - 1));
  PJRT_BRIDGE_ASSIGN_OR_RETURN(int hosts, IntegerVariable(host, host_count, 1, tasks, 0));
  PJRT_BRIDGE_ASSIGN_OR_RETURN(int here, IntegerVariable(host, local_count, 1, tasks, 0));
  PJRT_BRIDGE_ASSIGN_OR_RETURN(
      int local, IntegerVariable(host, local_rank, 0, (here > 0 ? here : tasks) - 1, 0));
  if (here == 0) here = std::max((tasks - 1) / std::max(hosts, 1), local) + 1;
  if (hosts == 0) hosts = (tasks - 1) / here + 1;
  bool dealt_in_turn = job.process_index % here != local && job.process_index / hosts == local;
  PJRT_BRIDGE_ASSIGN_OR_RETURN(
      job.host_index,
      IntegerVariable(host, Among(host, names.host_index, ""), 0, tasks - 1,
                      dealt_in_turn ? job.process_index % hosts : job.process_index / here));
  job.local_process_index = local;
  job.local_process_count = here;
  // If every host had one task, this one's rank would be its host's index.
  bool uneven = here == 1 && job.host_index < job.process_index;
  job.host_count = uneven ? job.host_index + 1 : std::max(hosts, job.host_index + 1);
  return job;
}

bool NumbersTasks::YieldsTo(const Host& host, const StatusOr<Placement>& own,
                            const Placement& inner) const {
  // A WORLD_SIZE that stands in for its own count may have been set with a RANK of another meaning.
  bool borrows_count = !FirstSet(host, variables().count);
  return !own.ok() || (borrows_count && own->process_index != inner.process_index) ||
         OuterLauncher::YieldsTo(host, own, inner);
}

VariableNames NumbersTasks::run_variables() const {
  Variables names = variables();
  for (const VariableNames& more : {names.count, names.local_count}) {
    names.rank.insert(names.rank.end(), more.begin(), more.end());
  }
  return names.rank;
}

bool NumbersTasks::PredatesJob(const Host& host, const Host& scheduled) const {
  return SameIn(host, scheduled, NumbersTasks::run_variables()) &&
         JobName(host) == JobName(scheduled);
}

namespace {

// The shell of a Slurm allocation may have Slurm's own copies of these variables.
class ImitatedBySlurm : public NumbersTasks {
  bool Started(const Host& host) const override {
    return !host.Variable(kSlurm.marker()) && NumbersTasks::Started(host);
  }
};

constexpr class : public NumbersTasks {
  const char* source() const override { return "jsrun"; }
  const char* marker() const override { return "JSM_NAMESPACE_RANK"; }
  Variables variables() const override {
    return {{marker()},
            {"JSM_NAMESPACE_SIZE"},
            {"JSM_NAMESPACE_LOCAL_RANK"},
            {"JSM_NAMESPACE_LOCAL_SIZE"}};
  }
  std::string JobName(const Host& host) const override { return kOpenMpi.JobName(host); }
} jsrun;

constexpr class : public NumbersTasks {
  const char* source() const override { return "flux"; }
  const char* marker() const override { return "FLUX_TASK_RANK"; }
  Variables variables() const override {
    return {{marker()}, {"FLUX_JOB_SIZE"}, {"FLUX_TASK_LOCAL_ID"}, {}, {}, {"FLUX_JOB_NNODES"}};
  }
  std::string JobName(const Host& host) const override {
    return host.Variable("FLUX_JOB_ID").value_or("");
  }
} flux;

constexpr class : public ImitatedBySlurm {
  const char* source() const override { return "pals"; }
  const char* marker() const override { return "PALS_RANKID"; }
  Variables variables() const override {
    return {{marker()},
            {"PMI_SIZE"},
            {"PALS_LOCAL_RANKID"},
            {"PALS_LOCAL_SIZE", "PMI_LOCAL_SIZE"},
            {"PALS_NODEID"}};
  }
  std::string JobName(const Host& host) const override {
    return host.Variable("PALS_APID").value_or("");
  }
  // Its tasks do not descend from the job's script. If a worker submitted the job, one task has the
  // rank and counts that the worker's own had, so only the id shows that this is a new run.
  VariableNames run_variables() const override {
    VariableNames names = NumbersTasks::run_variables();
    names.push_back("PALS_APID");
    return names;
  }
} pals;

constexpr class : public ImitatedBySlurm {
  const char* source() const override { return "pmi"; }
  const char* marker() const override { return "PMI"; }
  Variables variables() const override {
    return {{"PMI_RANK", "PMI_ID", "PMIX_RANK"},
            {"PMI_SIZE", "MV2_COMM_WORLD_SIZE"},
            {"PMI_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_RANK"},
            {"PMI_LOCAL_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE"}};
  }
  // A worker that starts MPI for itself gets such variables too.
  VariableNames run_variables() const override { return {}; }
} pmi;

}  // namespace

const OuterLauncher& kJsrun = jsrun;
const OuterLauncher& kFlux = flux;
const OuterLauncher& kPals = pals;
const OuterLauncher& kPmi = pmi;

}  // namespace pjrt_bridge::internal
