#include "job/rendezvous.h"

#include "base/text.h"
#include "job/launchers.h"

namespace pjrt_bridge::internal {
namespace {

constexpr int kFixedPort = 29500;  // torch's own default.
// Below the ports that Linux gives to outgoing connections.
constexpr int kFirstDerivedPort = 15000, kDerivedPortCount = 5000;

// Differs between consecutive jobs, and between the steps of one.
int DerivedPort(const Host& host, const char* job_variable, const char* step_variable) {
  uint32_t hash = 0;
  for (unsigned char c : host.Variable(job_variable).value_or("")) hash = hash * 131 + c;
  uint32_t step = ParseInteger(host.Variable(step_variable).value_or("")).value_or(0);
  return kFirstDerivedPort + (hash % kDerivedPortCount * 101 + step) % kDerivedPortCount;
}

int DefaultPort(const Host& host, const Placement& outer) {
  if (outer.source == "slurm") return DerivedPort(host, "SLURM_JOB_ID", "SLURM_STEP_ID");
  if (outer.source == "mpi") return DerivedPort(host, "PMIX_NAMESPACE", "");
  return kFixedPort;
}

StatusOr<std::string> Address(const Host& host, const Placement& outer,
                              const std::string& first_host) {
  if (auto inherited = host.Variable("MASTER_ADDR")) return *inherited;
  if (outer.host_count == 1) return first_host.empty() ? "127.0.0.1" : first_host;
  if (outer.source == "slurm") return FirstSlurmHost(host);
  return InvalidArgumentError(
      StrCat("This job spans ", outer.host_count, " hosts, but MASTER_ADDR is not set and its ",
             "launcher (", outer.source, ") does not name the first."),
      "Set MASTER_ADDR to the host of rank 0, as in `mpirun -x MASTER_ADDR=host0`.");
}

}  // namespace

StatusOr<EnvironmentChanges> SharedRendezvous(const Host& host, const Placement& outer,
                                              const std::string& first_host) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(std::string address, Address(host, outer, first_host));
  PJRT_BRIDGE_ASSIGN_OR_RETURN(
      int port, IntegerVariable(host, "MASTER_PORT", 1, 65535, DefaultPort(host, outer)));
  return EnvironmentChanges{{"MASTER_ADDR", address}, {"MASTER_PORT", StrCat(port)}};
}

}  // namespace pjrt_bridge::internal
