// Launchers that set RANK and WORLD_SIZE for each process, as torchrun does.
#include "base/text.h"
#include "discovery/device_request.h"
#include "discovery/variables.h"
#include "job/outer_launcher.h"

namespace pjrt_bridge::internal {
namespace {

class TorchStyle : public OuterLauncher {
 public:
  // Where the local variables are missing, a job with no address beyond loopback is on one host,
  // and any other has a process on each.
  StatusOr<Placement> Place(const Host& host) const override {
    Placement job;
    job.source = source();
    HostVariables names = host_variables();
    PJRT_BRIDGE_ASSIGN_OR_RETURN(int count, IntegerVariable(host, "WORLD_SIZE", 1, kMaxProcesses));
    PJRT_BRIDGE_ASSIGN_OR_RETURN(int rank, IntegerVariable(host, "RANK", 0, count - 1));
    std::string master = Lower(host.Variable("MASTER_ADDR").value_or("localhost"));
    bool one_host = master == "localhost" || master == "::1" || StartsWith(master, "127.");
    PJRT_BRIDGE_ASSIGN_OR_RETURN(int local_count,
                                 IntegerVariable(host, names.local_count, 1, count, 0));
    int local_limit = local_count > 0 ? local_count : count;
    PJRT_BRIDGE_ASSIGN_OR_RETURN(
        int local, IntegerVariable(host, "LOCAL_RANK", 0, local_limit - 1,
                                   local_count > 0 || one_host ? rank % local_limit : 0));
    if (local_count == 0) local_count = one_host && local == rank ? count : local + 1;
    PJRT_BRIDGE_ASSIGN_OR_RETURN(int host_count, IntegerVariable(host, names.count, 1, count, 0));
    PJRT_BRIDGE_ASSIGN_OR_RETURN(
        job.host_index,
        IntegerVariable(host, names.index, 0, (host_count > 0 ? host_count : count) - 1,
                        rank / local_count));
    job.process_index = rank;
    job.process_count = count;
    job.local_process_index = local;
    job.local_process_count = local_count;
    job.host_count =
        host_count > 0 ? host_count : std::max((count - 1) / local_count, job.host_index) + 1;
    return job;
  }

 protected:
  struct HostVariables {
    const char *local_count, *index, *count;
  };
  virtual HostVariables host_variables() const {
    return {"LOCAL_WORLD_SIZE", "GROUP_RANK", "GROUP_WORLD_SIZE"};
  }
};

constexpr class : public TorchStyle {
  const char* source() const override { return "pjrt-bridge"; }
  const char* marker() const override { return kLaunchKind; }
  bool allows_fan_out() const override { return false; }
  bool PredatesJob(const Host& host, const Host& scheduled) const override {
    return SameIn(host, scheduled, {kLaunchDirectory});
  }
  std::string JobName(const Host& host) const override {
    return host.Variable(kJobName).value_or("");
  }

  StatusOr<Placement> Place(const Host& host) const override {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(Placement job, TorchStyle::Place(host));
    size_t share = SplitList(host.Variable(kWorkerShare).value_or("0")).size();
    PJRT_BRIDGE_ASSIGN_OR_RETURN(job.devices_per_process,
                                 ParseDeviceCount(kWorkerShare, StrCat(share)));
    return job;
  }
} own;

// torchrun's run id is no name for the job: with a static rendezvous, hosts may give different
// ones.
constexpr class : public TorchStyle {
  const char* source() const override { return "torchrun"; }
  const char* marker() const override { return "TORCHELASTIC_RUN_ID"; }
  VariableNames run_variables() const override { return {marker()}; }
  // The run id is often "none", but each run has a directory of its own. `pjrt-bridge run` sets the
  // id too, for scripts that look for torchrun.
  bool PredatesJob(const Host& host, const Host& scheduled) const override {
    constexpr char kErrorFile[] = "TORCHELASTIC_ERROR_FILE";
    if (host.Variable(kErrorFile))
      return SameIn(host, scheduled, {marker(), kErrorFile, "WORLD_SIZE"});
    return SameIn(host, scheduled, {marker(), "RANK", "WORLD_SIZE"}) &&
           kOwnLauncher.PredatesJob(host, scheduled);
  }
} torchrun;

// DeepSpeed masks each host's GPUs down to one for each task, so a lone task has nothing to fan out
// to.
constexpr class : public TorchStyle {
  const char* source() const override { return "deepspeed"; }
  const char* marker() const override { return "CROSS_SIZE"; }
  bool Started(const Host& host) const override {
    return host.Variable(marker()) && host.Variable("LOCAL_SIZE") && kPlainVariables.Started(host);
  }
  VariableNames run_variables() const override { return {marker(), "CROSS_RANK"}; }
  bool allows_fan_out() const override { return false; }
  HostVariables host_variables() const override { return {"LOCAL_SIZE", "CROSS_RANK", marker()}; }
} deepspeed;

constexpr class : public TorchStyle {
  const char* source() const override { return "env"; }
  const char* marker() const override { return "RANK="; }
  bool Started(const Host& host) const override {
    return host.Variable("RANK") && host.Variable("WORLD_SIZE");
  }
  bool allows_fan_out() const override { return false; }
  bool GuessesHosts(const Host& host) const override { return !host.Variable("LOCAL_WORLD_SIZE"); }
  // RANK and WORLD_SIZE may have come with a job's submission. They count if the user set them, but
  // not if torchrun or our launcher did.
  bool PredatesJob(const Host& host, const Host& scheduled) const override {
    return SameIn(host, scheduled, {"RANK", "WORLD_SIZE"}) &&
           (kOwnLauncher.PredatesJob(host, scheduled) || kTorchrun.PredatesJob(host, scheduled));
  }
} plain_variables;

constexpr class : public OuterLauncher {
  const char* source() const override { return "none"; }
  const char* marker() const override { return ""; }
  StatusOr<Placement> Place(const Host&) const override { return Placement(); }
} none;

}  // namespace

const OuterLauncher& kOwnLauncher = own;
const OuterLauncher& kTorchrun = torchrun;
const OuterLauncher& kDeepSpeed = deepspeed;
const OuterLauncher& kPlainVariables = plain_variables;
const OuterLauncher& kNoLauncher = none;

}  // namespace pjrt_bridge::internal
