#include "job/submission.h"

#include "base/lineage.h"

namespace pjrt_bridge::internal {
namespace {

Host FirstEnvironment(const Process& process) {
  std::map<std::string, std::string> variables;
  for (const std::string& entry : Split(process.Read("environ"), '\0')) {
    size_t equals = entry.find('=');
    if (equals != entry.npos) variables.emplace(entry.substr(0, equals), entry.substr(equals + 1));
  }
  return Host(std::move(variables), {});
}

}  // namespace

std::optional<Host> AsScheduled(const Host& host) {
  std::optional<int> slurm_task = ParseInteger(host.Variable("SLURM_TASK_PID").value_or(""));
  bool under_pbs = host.Variable("PBS_JOBID").has_value();
  if (!slurm_task && !under_pbs) return std::nullopt;
  std::vector<Process> lineage = Lineage();
  for (auto process = lineage.begin(); process != lineage.end(); ++process) {
    auto parent = process + 1;
    if (process->pid == slurm_task ||
        (under_pbs && parent != lineage.end() && parent->Program() == "pbs_mom")) {
      return FirstEnvironment(*process);
    }
  }
  return std::nullopt;
}

}  // namespace pjrt_bridge::internal
