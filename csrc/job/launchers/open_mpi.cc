// Open MPI names no host index, and version 5 no host count, so both are worked out.
#include "base/text.h"
#include "job/outer_launcher.h"

namespace pjrt_bridge::internal {
namespace {

// The number of this host's daemon, from an address such as "prterun-a-7@0.2;tcp4://...". They
// follow the order of the hosts, from 1. mpirun itself is 0.
std::optional<int> DaemonNumber(const Host& host) {
  std::string address = host.Variable("PMIX_SERVER_URI2").value_or("");
  std::string name = address.substr(0, address.find(';'));
  std::optional<int> number = ParseInteger(name.substr(name.rfind('.') + 1));
  return number >= 0 ? number : std::nullopt;
}

// A task that is alone on its host may be in an uneven job, or in one with a task on each host.
// Only the number of hosts tells which.
int HostCount(const Host& host, const Placement& job) {
  if (job.local_process_count == job.process_count) return 1;
  int stated = ParseInteger(host.Variable("OMPI_MCA_orte_num_nodes").value_or("")).value_or(0);
  if (stated > 1 && stated <= job.process_count) return stated;
  // If the last rank is alone on its host, and more ranks than hosts come before it, the hosts were
  // filled in order and this one is the last.
  int daemon = DaemonNumber(host).value_or(0);
  bool lone_and_last = job.local_process_count == 1 && job.process_index == job.process_count - 1;
  if (lone_and_last && daemon > 0 && daemon < job.process_index) return daemon + 1;
  return (job.process_count - 1) / job.local_process_count + 1;
}

int HostIndex(const Host& host, const Placement& job) {
  int rank = job.process_index, local = job.local_process_index, last = job.host_count - 1;
  bool even = int64_t{job.host_count} * job.local_process_count == job.process_count;
  bool may_be_by_slot = even && rank % job.local_process_count == local;
  bool may_be_by_node = even && rank / job.host_count == local;
  std::string mapping = Lower(host.Variable("OMPI_MCA_rmaps_base_mapping_policy").value_or(""));
  if (StartsWith(mapping, "node") || (may_be_by_node && !may_be_by_slot)) {
    return rank % job.host_count;
  }
  if (may_be_by_slot) return rank / job.local_process_count;
  if (rank == local) return 0;
  return std::min(DaemonNumber(host).value_or(last), last);
}

constexpr class : public OuterLauncher {
  const char* source() const override { return "mpi"; }
  const char* marker() const override { return "OMPI_COMM_WORLD_"; }
  bool Started(const Host& host) const override {
    return host.Variable("OMPI_COMM_WORLD_RANK") || host.Variable("OMPI_COMM_WORLD_SIZE");
  }
  VariableNames run_variables() const override { return {"PMIX_NAMESPACE"}; }
  bool PredatesJob(const Host& host, const Host& scheduled) const override {
    return SameIn(host, scheduled,
                  {"PMIX_NAMESPACE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"});
  }
  std::string JobName(const Host& host) const override {
    return host.Variable("PMIX_NAMESPACE").value_or("");
  }
  const char* export_example() const override { return "mpirun -x MASTER_ADDR=host0"; }

  StatusOr<Placement> Place(const Host& host) const override {
    Placement job;
    job.source = source();
    PJRT_BRIDGE_ASSIGN_OR_RETURN(job.process_count,
                                 IntegerVariable(host, "OMPI_COMM_WORLD_SIZE", 1, kMaxProcesses));
    int count = job.process_count;
    PJRT_BRIDGE_ASSIGN_OR_RETURN(job.process_index,
                                 IntegerVariable(host, "OMPI_COMM_WORLD_RANK", 0, count - 1));
    PJRT_BRIDGE_ASSIGN_OR_RETURN(job.local_process_count,
                                 IntegerVariable(host, "OMPI_COMM_WORLD_LOCAL_SIZE", 1, count));
    PJRT_BRIDGE_ASSIGN_OR_RETURN(
        job.local_process_index,
        IntegerVariable(host, "OMPI_COMM_WORLD_LOCAL_RANK", 0, job.local_process_count - 1));
    job.host_count = HostCount(host, job);
    job.host_index = HostIndex(host, job);
    return job;
  }
} open_mpi;

}  // namespace

const OuterLauncher& kOpenMpi = open_mpi;

}  // namespace pjrt_bridge::internal
