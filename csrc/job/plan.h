#pragma once

#include "discovery/numa.h"
#include "discovery/request.h"
#include "pjrt_bridge/placement.h"

// Everything about a launch that can be decided before a process starts, as data.
namespace pjrt_bridge::internal {

struct LaunchPlan {
  Selection selection;
  // Whether the caller is itself the one worker, of a job that another launcher started.
  bool joins = false;
  int first_process_index = 0;
  int host_index = 0;
  int host_count = 1;
  // A worker applies these three in order. If we start the workers and the job has one host,
  // MASTER_ADDR and MASTER_PORT are left to the launcher, which can pick a free port.
  EnvironmentChanges import_environment;
  EnvironmentChanges shared_environment;
  std::vector<EnvironmentChanges> worker_environments;
  std::vector<std::string> unsafe_imports;
  std::vector<std::string> warnings;
  // The CPUs to which the launcher binds each worker. Empty if it binds none.
  std::vector<std::vector<int>> worker_cpus;
};

// Plans this host's workers, or joins `outer`. `kind` is "spawn" or "run".
StatusOr<LaunchPlan> PlanLaunch(const Request& request, const std::string& kind,
                                std::optional<NumaMode> numa_binding, const Placement& outer,
                                const Host& host, const AcceleratorRegistry& registry);

// A plan in which the caller is itself the one worker, even if it is alone or could start others.
PJRT_BRIDGE_API StatusOr<LaunchPlan> PlanInPlace(const Placement& outer, const Host& host,
                                                 const AcceleratorRegistry& registry);

// The Python packages that a template with the host's variables must not import.
PJRT_BRIDGE_API std::vector<std::string> UnsafeImports(const Host& host,
                                                       const AcceleratorRegistry& registry);

// Whether `outer` started exactly one task on each host, which may then use the whole host.
PJRT_BRIDGE_API bool OwnsHost(const Placement& outer);

// Whether `outer` has a local count and a host count that no variable states.
PJRT_BRIDGE_API bool HostsAreGuessed(const Placement& outer, const Host& host);

// The devices of a task that shares its host with others of `outer`, and its accelerator's
// variables.
StatusOr<LaunchPlan> PlanShare(Request request, const Choice& choice, const Placement& outer,
                               const Host& host, const AcceleratorRegistry& registry);

}  // namespace pjrt_bridge::internal
