// Kubeflow, Kubernetes and SageMaker start one container for each host, and leave its processes to
// the program.
#include "base/text.h"
#include "job/outer_launcher.h"

namespace pjrt_bridge::internal {
namespace {

class OnePerHost : public OuterLauncher {
 public:
  // RANK and WORLD_SIZE may count hosts here. If they do not, something inside has set them.
  bool YieldsTo(const Host& host, const StatusOr<Placement>& own,
                const Placement& inner) const override {
    if (!own.ok() || host.Variable("LOCAL_RANK") || inner.process_index != own->process_index) {
      return true;
    }
    return inner.process_count != own->process_count &&
           inner.process_count != int64_t{own->process_count} * WorkersPerHost(host).value_or(1);
  }

 protected:
  Placement At(int index, int count) const { return {source(), index, count, 0, 1, index, count}; }

  StatusOr<Placement> PlaceBy(const Host& host, const std::string& index_variable,
                              const std::string& count_variable) const {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(int count,
                                 IntegerVariable(host, count_variable, 1, kMaxProcesses));
    PJRT_BRIDGE_ASSIGN_OR_RETURN(int index, IntegerVariable(host, index_variable, 0, count - 1));
    return At(index, count);
  }
};

// A pod whose variables stand for torchrun's flags, or for jax.distributed's arguments.
class Pod : public OnePerHost {
 public:
  std::optional<int> WorkersPerHost(const Host& host) const override {
    std::optional<int> count = ParseInteger(host.Variable("PET_NPROC_PER_NODE").value_or("auto"));
    return count > 0 ? count : std::nullopt;
  }

  StatusOr<std::string> FirstHost(const Host& host) const override {
    if (auto address = host.Variable("PET_MASTER_ADDR")) return *address;
    if (auto both = host.Variable(kJaxAddress)) {
      return Trim(both->substr(0, both->rfind(':')), "[]");
    }
    return OuterLauncher::FirstHost(host);
  }

  StatusOr<int> Port(const Host& host) const override {
    std::string both = host.Variable(kJaxAddress).value_or("");
    PJRT_BRIDGE_ASSIGN_OR_RETURN(int usual, OuterLauncher::Port(host));
    return IntegerVariable(host, "PET_MASTER_PORT", 1, 65535,
                           ParseInteger(both.substr(both.rfind(':') + 1)).value_or(usual));
  }

 private:
  static constexpr char kJaxAddress[] = "JAX_COORDINATOR_ADDRESS";
};

// A PyTorchJob sets RANK to the pod's index, and WORLD_SIZE to pods times PET_NPROC_PER_NODE, or to
// pods if that is not a number. A TrainJob sets only the PET_ variables.
constexpr class : public Pod {
  const char* source() const override { return "kubeflow"; }
  const char* marker() const override { return "PET_NNODES"; }

  static bool IsElastic(const Host& host) {
    return host.Variable("KUBERNETES_SERVICE_HOST") && host.Variable("PET_RDZV_ENDPOINT") &&
           host.Variable("PET_NNODES") != "1" && host.Variable("PET_NNODES") != "1:1";
  }

  bool Started(const Host& host) const override {
    return host.Variable(marker()) && (host.Variable("PET_NODE_RANK") || IsElastic(host));
  }

  StatusOr<Placement> Place(const Host& host) const override {
    StatusOr<Placement> fixed = PlaceBy(host, "PET_NODE_RANK", marker());
    if (fixed.ok() || !IsElastic(host)) return fixed;
    return InvalidArgumentError(
        "This pod is one of an elastic PyTorchJob, so it has no rank until torchrun gives it one.",
        "Start the program with `pjrt-bridge run` or torchrun.");
  }
} kubeflow;

// Kubernetes gives the pods of an indexed Job, alone or in a JobSet, only their index. Such pods
// are often separate jobs, so they are one job only if the manifest adds a size and an address.
constexpr class : public Pod {
  const char* source() const override { return "kubernetes"; }
  const char* marker() const override { return "JOB_COMPLETION_INDEX"; }

  static std::optional<std::string> CountVariable(const Host& host) {
    return FirstSet(host, {"NNODES", "PET_NNODES", "JAX_NUM_PROCESSES", "WORLD_SIZE"});
  }

  bool Started(const Host& host) const override {
    return host.Variable(marker()) && CountVariable(host) &&
           (host.Variable("MASTER_ADDR") || FirstHost(host).ok());
  }

  // The Jobs of one JobSet each count from 0, so an index that the manifest works out wins.
  StatusOr<Placement> Place(const Host& host) const override {
    return PlaceBy(host, FirstSet(host, {"NODE_RANK", "JAX_PROCESS_ID"}).value_or(marker()),
                   *CountVariable(host));
  }

  std::optional<std::string> WarnOfPeers(const Host& host, int host_count) const override {
    if (host_count > 1 || !host.Variable(marker())) return std::nullopt;
    return "This pod is one of an indexed Job, but its launch includes no other pod. To join them, "
           "set NNODES to the number of pods and MASTER_ADDR to the name of pod 0. If each is a "
           "job of its own, unset JOB_COMPLETION_INDEX.";
  }
} indexed_job;

constexpr class : public OnePerHost {
  const char* source() const override { return "sagemaker"; }
  const char* marker() const override { return "SM_HOSTS"; }

  // From a JSON list of host names, which is the same on every host.
  static std::vector<std::string> Hosts(const Host& host) {
    std::vector<std::string> names = SplitList(Trim(host.Variable("SM_HOSTS").value_or(""), "[]"));
    for (std::string& name : names) name = Trim(name, "\"");
    return names;
  }

  bool Started(const Host& host) const override {
    return host.Variable("SM_CURRENT_HOST") && Hosts(host).size() > 1;
  }

  StatusOr<Placement> Place(const Host& host) const override {
    std::vector<std::string> names = Hosts(host);
    std::string current = host.Variable("SM_CURRENT_HOST").value_or("");
    auto found = std::find(names.begin(), names.end(), current);
    if (found != names.end()) return At(found - names.begin(), names.size());
    return InvalidArgumentError(
        StrCat("SM_CURRENT_HOST=", Quoted(current), " is not among SM_HOSTS."),
        "Leave SageMaker's variables as they are, or unset SM_HOSTS to run this host alone.");
  }

  StatusOr<std::string> FirstHost(const Host& host) const override {
    return Started(host) ? Hosts(host)[0] : OuterLauncher::FirstHost(host);
  }
} sagemaker;

}  // namespace

const OuterLauncher& kKubeflow = kubeflow;
const OuterLauncher& kIndexedJob = indexed_job;
const OuterLauncher& kSageMaker = sagemaker;

}  // namespace pjrt_bridge::internal
