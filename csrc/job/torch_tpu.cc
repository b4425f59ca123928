#include "job/torch_tpu.h"

#include "base/text.h"
#include "discovery/tpu/mask.h"
#include "discovery/tpu/mesh.h"
#include "discovery/tpu/torch_tpu.h"

namespace pjrt_bridge::internal {

EnvironmentChanges WithoutTorchTpu(const Choice& choice, const Host& host) {
  std::string name = choice.accelerator->name();
  if (name == "tpu" || !TorchTpuVersion(host)) return {};
  // The switch turns off every backend. Unless the user chose the CPU, the job may want another
  // one, or want TorchTPU for chips that detection passed over.
  bool chose_cpu = name == "cpu" && !choice.detected;
  bool passed_over = choice.detected && !FindTpus(host).chips.empty() && !MaskHidesAll(host);
  if (!chose_cpu && (passed_over || !IsOnlyTorchBackend(host))) return {};
  return {{kTorchAutoload, "0"}};
}

void CheckRanksForTorchTpu(const Host& host, LaunchPlan& plan) {
  Host first = host.With(plan.shared_environment).With(plan.worker_environments[0]);
  auto number = [&](const char* name) {
    return ParseInteger(first.Variable(name).value_or("")).value_or(-1);
  };
  if (plan.shared_environment.count(kTorchTpuAddresses) == 0) return;
  int in_slice = SplitList(first.Variable(kTorchTpuAddresses).value_or("")).size();
  int rank = number("RANK"), count = number("WORLD_SIZE"), place = number(kTaskId);
  if (in_slice == 0 || (count % in_slice == 0 && rank % in_slice == place)) return;
  for (const auto& [name, none] : TorchTpuMesh(std::nullopt, std::nullopt)) {
    plan.shared_environment[name] = none;
  }
  if (!TorchTpuVersion(host)) return;
  plan.warnings.push_back(StrCat(
      "TorchTPU cannot run in this job: process ", place, " of the slice's ", in_slice, " is rank ",
      rank, " of ", count,
      ". Have the launcher fill the hosts one after another, in the order of TPU_WORKER_ID, or run "
      "`pjrt-bridge run` on each host with no other launcher."));
}

}  // namespace pjrt_bridge::internal
