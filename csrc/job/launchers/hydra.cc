// Hydra, the mpiexec of MPICH and Intel MPI. No variable names the job or the host, but MPICH tells
// both to the proxy that starts a host's tasks.
#include "base/lineage.h"
#include "job/launchers/task_variables.h"

namespace pjrt_bridge::internal {
namespace {

struct Proxy {
  int pid = 0;  // 0 if it cannot be seen, as from inside a container.
  std::vector<std::string> command;

  std::optional<std::string> Option(const std::string& name) const {
    auto found = std::find(command.begin(), command.end(), name);
    return command.end() - found < 2 ? std::nullopt : std::optional(found[1]);
  }
};

Proxy FindProxy() {
  for (const Process& process : Lineage()) {
    // The second is its name in Intel MPI before 2019.
    std::string name = process.Program();
    if (name == "hydra_pmi_proxy" || name == "pmi_proxy") return {process.pid, process.Command()};
  }
  return {};
}

constexpr char kProxyId[] = "hydra_pmi_proxy --proxy-id";  // Read as if it were a variable.

constexpr class : public NumbersTasks {
  const char* source() const override { return "mpich"; }
  const char* marker() const override { return "MPI_LOCALNRANKS"; }
  const char* export_example() const override { return "mpiexec -genv MASTER_ADDR host0"; }
  Variables variables() const override {
    return {{"PMI_RANK", "PMI_ID"}, {"PMI_SIZE"}, {"MPI_LOCALRANKID"}, {marker()}, {kProxyId}};
  }

  bool Started(const Host& host) const override {
    return host.Variable(marker()) && NumbersTasks::Started(host);
  }

  // If a task submits its own job again, the new job's tasks get the very variables that came with
  // the submission. Only the proxy above them shows that they are tasks of the new job.
  bool PredatesJob(const Host& host, const Host& scheduled) const override {
    return SameIn(host, scheduled, run_variables()) && FindProxy().pid == 0;
  }

  StatusOr<Placement> Place(const Host& host) const override {
    std::optional<std::string> id = FindProxy().Option("--proxy-id");
    return NumbersTasks::Place(id && IsDigits(*id) ? host.With({{kProxyId, id}}) : host);
  }

  std::string JobName(const Host& host) const override {
    Proxy proxy = FindProxy();
    bool one_host = host.Variable("PMI_SIZE") == host.Variable(marker());
    return proxy.Option("--control-port").value_or(one_host && proxy.pid ? StrCat(proxy.pid) : "");
  }
} hydra;

}  // namespace

const OuterLauncher& kHydra = hydra;

}  // namespace pjrt_bridge::internal
