#include "job/launchers/slurm_gpus.h"

#include <set>

#include "base/text.h"

namespace pjrt_bridge::internal {
namespace {

std::string FirstValue(const Host& host, const VariableNames& names) {
  return host.Variable(FirstSet(host, names).value_or("")).value_or("");
}

// What follows `word` in a binding such as "gpu:verbose,map_gpu:0*2,1", up to the next resource's.
std::optional<std::string> After(const std::string& binding, const std::string& word) {
  size_t at = binding.find(word);
  if (at == binding.npos) return std::nullopt;
  at += word.size();
  return binding.substr(at, binding.find_first_of("+;", at) - at);
}

// Slurm gives task N entry N of the list, which it reuses if it is short. "0*2" is "0,0".
bool RepeatsAnEntry(const std::string& list, int tasks) {
  std::set<std::string> entries;
  for (const std::string& entry : SplitList(list)) {
    if (int(entries.size()) == tasks) break;
    std::vector<std::string> parts = Split(entry, '*');
    bool again = parts.size() > 1 && parts[1] != "1" && int(entries.size()) + 1 < tasks;
    if (again || !entries.insert(parts[0]).second) return true;
  }
  return int(entries.size()) < tasks;
}

// Under --gpu-bind=closest, all the tasks on a socket see its GPUs. Slurm fills the sockets either
// in blocks or in turn, and a task cannot tell which. These positions are distinct in both cases:
// a task that is where blocks would put it takes its place in the block, and one that is there only
// by turn takes the next place of those whose owners, by turn, are elsewhere.
std::optional<int> PositionOnSocket(int task, int tasks, int socket, int sockets) {
  int per_socket = (tasks - 1) / sockets + 1;
  auto by_block = [&](int index) { return index / per_socket == socket; };
  auto by_turn = [&](int index) { return index % sockets == socket; };
  if (by_block(task)) return task % per_socket;
  if (!by_turn(task)) return std::nullopt;
  int earlier = 0;
  for (int index = socket; index < task; index += sockets) earlier += !by_block(index);
  for (int place = 0; place < per_socket; ++place) {
    int owner = socket * per_socket + place;
    if ((owner >= tasks || !by_turn(owner)) && earlier-- == 0) return place;
  }
  return std::nullopt;
}

}  // namespace

GpuBinding SlurmGpuBinding(const Host& host, const Placement& step, int visible) {
  int tasks = step.local_process_count;
  std::string binding = FirstValue(host, {"SLURMD_TRES_BIND", "SLURM_TRES_BIND", "SLURM_GPU_BIND"});
  // It may name a type, as in "h100:2".
  std::string per_task =
      After(binding, "per_task:")
          .value_or(Split(FirstValue(host, {"SLURM_GPUS_PER_TASK"}), ':').back());
  bool unbound = After(binding, "none").has_value();
  if (!unbound && !After(binding, "closest") && !After(binding, "_gpu:") &&
      ParseInteger(per_task) == visible) {
    return {visible * tasks, 0};
  }

  GpuBinding found;
  // This counts all the step's GPUs on the host. A task that sees more has had its mask changed,
  // and then the count is not used.
  int on_host = ParseInteger(FirstValue(host, {"SLURM_GPUS_ON_NODE"})).value_or(0);
  if (on_host >= visible && on_host <= kMaxProcesses) found.on_host = on_host;
  if (auto list = After(binding, "_gpu:")) {  // map_gpu or mask_gpu.
    found.repeats = visible == 1 && RepeatsAnEntry(*list, tasks);
    if (!RepeatsAnEntry(*list, tasks)) {
      found.position = 0;
      return found;
    }
  }
  // Unlike a mask, SLURM_STEP_GPUS keeps the host's numbers where a cgroup hides the other GPUs.
  std::string ids = FirstValue(host, {"SLURM_STEP_GPUS", "CUDA_VISIBLE_DEVICES"});
  int first = ParseInteger(Split(ids, ',')[0]).value_or(-1);
  int sockets = (found.on_host.value_or(tasks) - 1) / visible + 1;
  if (first >= 0 && sockets * visible >= tasks) {
    found.position = visible == 1 ? 0
                                  : PositionOnSocket(step.local_process_index, tasks,
                                                     first / visible % sockets, sockets);
  }
  return found;
}

}  // namespace pjrt_bridge::internal
