#include "job/plan.h"

#include <set>

#include "base/lists.h"
#include "base/text.h"
#include "discovery/cores.h"
#include "discovery/jax_platform.h"
#include "discovery/variables.h"
#include "job/outer_launcher.h"
#include "job/rendezvous.h"
#include "job/task_share.h"
#include "job/torch_tpu.h"

namespace pjrt_bridge::internal {
namespace {

void Overwrite(EnvironmentChanges& target, const EnvironmentChanges& changes) {
  for (const auto& [name, value] : changes) target[name] = value;
}

EnvironmentChanges JobVariables(const Placement& job) {
  return {{"WORLD_SIZE", StrCat(job.process_count)},
          {"LOCAL_WORLD_SIZE", StrCat(job.local_process_count)},
          {"GROUP_RANK", StrCat(job.host_index)},
          {"GROUP_WORLD_SIZE", StrCat(job.host_count)},
          {"PJRT_LOCAL_PROCESS_COUNT", StrCat(job.local_process_count)}};
}

EnvironmentChanges RankVariables(int process_index, int local_process_index) {
  return {{"RANK", StrCat(process_index)},
          {"LOCAL_RANK", StrCat(local_process_index)},
          {"PJRT_LOCAL_PROCESS_RANK", StrCat(local_process_index)}};
}

// The part of a plan that the accelerator decides.
LaunchPlan PlanFrom(const Selection& selection, const Choice& choice, WorkerLayout& layout,
                    const Host& host) {
  LaunchPlan plan;
  plan.selection = selection;
  plan.warnings = std::move(layout.warnings);
  plan.import_environment = std::move(layout.import_environment);
  plan.shared_environment = std::move(layout.shared_environment);
  std::string type = Upper(selection.accelerator);
  plan.import_environment["PJRT_DEVICE"] = type;
  plan.import_environment.merge(WithoutTorchTpu(choice, host));
  KeepJaxOn(*choice.accelerator, host, plan.import_environment);
  plan.shared_environment[kDetectedDevice] = choice.detected ? std::optional(type) : std::nullopt;
  for (WorkerLayout::Worker& worker : layout.workers) {
    worker.environment[kWorkerShare] = Join(worker.devices);
    plan.worker_environments.push_back(std::move(worker.environment));
  }
  return plan;
}

int WiredHosts(const WorkerLayout& layout) { return layout.hosts.size() * layout.slice_count; }

// Without `fans_out`, the outer launcher's tasks are all the processes that there will be.
StatusOr<WorkerLayout> LayOut(const Selection& selection, const Choice& choice,
                              const Placement& outer, bool fans_out, const Host& host) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(WorkerLayout layout,
                               choice.accelerator->LayOutWorkers(host, selection));
  if (int(layout.workers.size()) != selection.process_count) {
    return InvalidArgumentError(StrCat("The ", selection.accelerator, " accelerator laid out ",
                                       layout.workers.size(), " of ", selection.process_count,
                                       " workers."));
  }
  int wired = WiredHosts(layout);
  bool multislice = layout.slice_count > 1;
  bool must_span_them = outer.host_count > 1 || (multislice && !fans_out);
  if (must_span_them && wired > 0 && wired != outer.host_count) {
    return InvalidArgumentError(
        StrCat("This job spans ", Counted(outer.host_count, "host"), ", but the selected ",
               selection.accelerator, " devices are wired across ", Counted(wired, "host"),
               multislice ? StrCat(" in ", layout.slice_count, " slices.") : "."),
        multislice ? "Start one job on every host of every slice, or run `pjrt-bridge run` on each "
                     "with no other launcher."
                   : "Use all the devices of every host of one slice.");
  }
  return layout;
}

void WarnOfAssumedCount(const Request& request, const Choice& choice, const Host& host,
                        LaunchPlan& plan) {
  if (request.devices.is_explicit() || request.process_count) return;
  StatusOr<Availability> found = choice.accelerator->Probe(host);
  if (found.ok() && found->count_is_assumed) {
    plan.warnings.push_back(StrCat(*found->problem, " ", *found->hint));
  }
}

// The template has only the built-in accelerators, so it is told the nodes of the others.
void NameDriverNodes(const Choice& choice, const AcceleratorRegistry& registry, LaunchPlan& plan) {
  std::vector<const Accelerator*> accelerators = {choice.accelerator};
  for (const std::string& name : registry.Names()) accelerators.push_back(*registry.Find(name));
  std::set<std::string> patterns;
  for (const Accelerator* accelerator : accelerators) {
    for (std::string& pattern : accelerator->DriverNodes()) patterns.insert(std::move(pattern));
  }
  AcceleratorRegistry built_in;
  for (const std::string& name : built_in.Names()) {
    for (const std::string& pattern : (*built_in.Find(name))->DriverNodes())
      patterns.erase(pattern);
  }
  if (!patterns.empty()) plan.import_environment[kDriverNodes] = Join(patterns, "\n");
}

StatusOr<LaunchPlan> PlanWorkers(Request request, const Choice& choice, const std::string& kind,
                                 const Placement& outer, const Host& host,
                                 const AcceleratorRegistry& registry) {
  const OuterLauncher& launcher = LauncherOf(outer);
  if (!request.process_count && request.devices.kind == DeviceRequest::Kind::kAuto) {
    request.process_count = launcher.WorkersPerHost(host);
  }
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Selection selection, Select(request, choice, host, registry));
  PJRT_BRIDGE_ASSIGN_OR_RETURN(WorkerLayout layout,
                               LayOut(selection, choice, outer, /*fans_out=*/true, host));
  LaunchPlan plan = PlanFrom(selection, choice, layout, host);

  bool by_hardware = outer.host_count == 1 && WiredHosts(layout) > 1;
  int wired_index = layout.slice_index * layout.hosts.size() + layout.host_index;
  Placement job;
  job.host_count = plan.host_count = by_hardware ? WiredHosts(layout) : outer.host_count;
  job.host_index = plan.host_index = by_hardware ? wired_index : outer.process_index;
  job.local_process_count = selection.process_count;
  job.process_count = job.host_count * selection.process_count;
  plan.first_process_index = job.host_index * selection.process_count;
  for (int local = 0; local < selection.process_count; ++local) {
    Overwrite(plan.worker_environments[local],
              RankVariables(plan.first_process_index + local, local));
  }

  EnvironmentChanges& shared = plan.shared_environment;
  Overwrite(shared, JobVariables(job));
  shared[kLaunchKind] = kind;
  shared[kJobName] = job.host_count > 1 ? std::optional(launcher.JobName(host)) : std::nullopt;
  // `run` makes one launch, so its number is 0. `spawn` replaces this with its own count.
  shared[kLaunchIdentity] = job.host_count > 1 ? std::optional("0 " + kind) : std::nullopt;
  Overwrite(shared, RecordOuterLaunchers(host));
  if (job.host_count > 1) {
    std::string first_host;
    if (by_hardware) first_host = layout.slice_count > 1 ? layout.first_host : layout.hosts[0];
    PJRT_BRIDGE_ASSIGN_OR_RETURN(auto rendezvous, SharedRendezvous(host, outer, first_host));
    Overwrite(shared, rendezvous);
  } else {
    shared["TORCHELASTIC_USE_AGENT_STORE"] = std::nullopt;  // No agent serves the port we pick.
  }
  if (!outer.launched()) {
    for (auto& warning : WarningsOfPeers(host, plan.host_count)) plan.warnings.push_back(warning);
  }
  WarnOfAssumedCount(request, choice, host, plan);
  CheckRanksForTorchTpu(host, plan);
  NameDriverNodes(choice, registry, plan);
  plan.unsafe_imports = UnsafeImports(host.With(plan.import_environment), registry);
  return plan;
}

StatusOr<LaunchPlan> PlanJoin(const Request& request, const Choice& choice, Placement outer,
                              const Host& host, const AcceleratorRegistry& registry) {
  // Where the variables leave this host's processes to a guess, the caller knows better.
  int stated = request.process_count.value_or(0);
  if (HostsAreGuessed(outer, host) && host.Variable("LOCAL_RANK") &&
      stated > outer.local_process_index && outer.process_count % stated == 0) {
    outer.local_process_count = stated;
    outer.host_count = outer.process_count / stated;
    outer.host_index = outer.process_index / stated;
  }
  if (request.process_count && *request.process_count != outer.local_process_count) {
    return InvalidArgumentError(
        StrCat("nprocs=", *request.process_count, " disagrees with the launcher (", outer.source,
               "), which started ", Counted(outer.local_process_count, "process"),
               " on this host."),
        "Leave nprocs out, or start one task on each host.");
  }
  PJRT_BRIDGE_ASSIGN_OR_RETURN(LaunchPlan plan, PlanShare(request, choice, outer, host, registry));
  if (request.devices_per_process.value_or(plan.selection.devices_per_process) !=
      plan.selection.devices_per_process) {
    plan.warnings.push_back(StrCat("devices_per_process is ignored, since another launcher (",
                                   outer.source, ") started this process."));
  }
  PJRT_BRIDGE_RETURN_IF_ERROR(choice.accelerator->CheckDriverAgrees(
      host, host.With(plan.import_environment), Iota(plan.selection.devices.size())));
  PJRT_BRIDGE_ASSIGN_OR_RETURN(auto rendezvous, SharedRendezvous(host, outer, ""));
  Overwrite(plan.shared_environment, rendezvous);
  Overwrite(plan.shared_environment, JobVariables(outer));
  Overwrite(plan.worker_environments[0],
            RankVariables(outer.process_index, outer.local_process_index));
  CheckRanksForTorchTpu(host, plan);
  return plan;
}

// The CPUs and the number of threads of the workers that a plan starts.
Status ShareCpus(std::optional<NumaMode> numa_binding, const Choice& choice, const Host& host,
                 LaunchPlan& plan) {
  int threads = UsableCores(host) / plan.selection.process_count;
  if (numa_binding) {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(
        NumaBinding binding,
        PlanNumaBinding(*numa_binding, *choice.accelerator, plan.selection, host));
    plan.worker_cpus = std::move(binding.worker_cpus);
    plan.warnings.insert(plan.warnings.end(), binding.warnings.begin(), binding.warnings.end());
    threads = std::min(threads, LeastCpuShare(plan.worker_cpus));
  }
  // One value for all, since the template's libraries read it as they are imported.
  if (!host.Variable("OMP_NUM_THREADS")) {
    plan.shared_environment["OMP_NUM_THREADS"] = StrCat(std::max(1, threads));
  }
  return OkStatus();
}

// The share that a launch or a join of ours has left in the environment, else the task's own.
StatusOr<TaskShare> GivenShare(const Accelerator& accelerator, const Placement& outer,
                               int per_process, const Host& host) {
  // A launcher inside one of our workers passes on a share that is not its tasks'.
  bool inherited = host.Variable(kLaunchKind) && !IsOurs(outer);
  std::optional<std::string> listed = host.Variable(kWorkerShare);
  PJRT_BRIDGE_ASSIGN_OR_RETURN(TaskShare own, ShareOfTask(accelerator, outer, per_process, host));
  if (!listed || inherited || host.Variable("PJRT_DEVICE") != Upper(accelerator.name())) return own;
  PJRT_BRIDGE_ASSIGN_OR_RETURN(DeviceRequest share, ParseDevices(*listed + ","));
  // The program may since have masked all but its own. Whoever left the share gave the warnings.
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Availability found, accelerator.Probe(host));
  bool masked = own.devices && found.device_count == per_process;
  return TaskShare{masked ? *own.devices : share.indices, {}, {}};
}

}  // namespace

std::vector<std::string> UnsafeImports(const Host& host, const AcceleratorRegistry& registry) {
  std::vector<std::string> packages;
  for (const std::string& name : registry.Names()) {
    for (std::string& package : (*registry.Find(name))->UnsafeImports(host)) {
      packages.push_back(std::move(package));
    }
  }
  return packages;
}

bool OwnsHost(const Placement& outer) {
  return LauncherOf(outer).allows_fan_out() && outer.local_process_count == 1 &&
         outer.host_count == outer.process_count;
}

bool HostsAreGuessed(const Placement& outer, const Host& host) {
  return LauncherOf(outer).GuessesHosts(host);
}

StatusOr<LaunchPlan> PlanShare(Request request, const Choice& choice, const Placement& outer,
                               const Host& host, const AcceleratorRegistry& registry) {
  int per_process =
      std::max(outer.devices_per_process, choice.accelerator->DevicesPerProcess(host));
  int on_host = outer.local_process_count * per_process;
  PJRT_BRIDGE_ASSIGN_OR_RETURN(TaskShare share,
                               GivenShare(*choice.accelerator, outer, per_process, host));
  const std::optional<std::vector<int>>& given = share.devices;
  bool chosen = request.devices.is_explicit();
  // A count of one process's devices is all that a task that sees no others can ask for.
  bool names_own = given && !IsOurs(outer) && request.devices.indices == Iota(per_process);
  if (chosen && !names_own && int(request.devices.indices.size()) != on_host) {
    return InvalidArgumentError(
        StrCat("devices selects ", request.devices.indices.size(), ", but the launcher (",
               outer.source, ") started ", Counted(on_host, "replica"), " on this host."),
        "Leave devices out, or start one task on each host.");
  }
  WorkerLayout layout;
  Selection selection{choice.accelerator->name(), {}, 1, per_process};
  if (given) {
    selection.devices = *given;
    layout.workers = {{share.environment, *given}};
    if (chosen && !names_own && request.devices.indices != Iota(on_host)) {
      layout.warnings.push_back("devices is ignored, since the launcher chose this process's.");
    }
  } else {
    if (!chosen) request.devices = {};
    request.process_count = outer.local_process_count;
    request.devices_per_process = per_process;
    PJRT_BRIDGE_ASSIGN_OR_RETURN(selection, Select(request, choice, host, registry));
    PJRT_BRIDGE_ASSIGN_OR_RETURN(layout,
                                 LayOut(selection, choice, outer, /*fans_out=*/false, host));
    layout.workers = Pick(layout.workers, {outer.local_process_index});
  }
  LaunchPlan plan = PlanFrom(selection, choice, layout, host);
  plan.warnings.insert(plan.warnings.end(), share.warnings.begin(), share.warnings.end());
  if (share.idle_warning && !chosen) plan.warnings.push_back(*share.idle_warning);
  plan.joins = true;
  plan.first_process_index = outer.process_index;
  plan.host_index = outer.host_index;
  plan.host_count = outer.host_count;
  return plan;
}

StatusOr<LaunchPlan> PlanInPlace(const Placement& outer, const Host& host,
                                 const AcceleratorRegistry& registry) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Choice choice, Choose({}, host, registry));
  // A process on its own gets no rank, which would make it look launched.
  return outer.launched() ? PlanJoin({}, choice, outer, host, registry)
                          : PlanShare({}, choice, outer, host, registry);
}

StatusOr<LaunchPlan> PlanLaunch(const Request& request, const std::string& kind,
                                std::optional<NumaMode> numa_binding, const Placement& outer,
                                const Host& host, const AcceleratorRegistry& registry) {
  if (IsOurs(outer) && host.Variable(kLaunchKind) == "spawn") {
    return FailedPreconditionError("Cannot launch workers from inside a worker of spawn.",
                                   "Make every launch from the calling process.");
  }
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Choice choice, Choose(request, host, registry));
  PJRT_BRIDGE_ASSIGN_OR_RETURN(
      LaunchPlan plan, OwnsHost(outer) ? PlanWorkers(request, choice, kind, outer, host, registry)
                                       : PlanJoin(request, choice, outer, host, registry));
  if (!plan.joins) {
    PJRT_BRIDGE_RETURN_IF_ERROR(ShareCpus(numa_binding, choice, host, plan));
  } else if (numa_binding) {
    plan.warnings.push_back(StrCat("numa_binding is ignored, since another launcher (",
                                   outer.source,
                                   ") started this process. Ask that launcher to bind it."));
  }
  if (auto warning = IfNews(choice.warning, host)) plan.warnings.push_back(*warning);
  return plan;
}

}  // namespace pjrt_bridge::internal
