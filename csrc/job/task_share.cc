#include "job/task_share.h"

#include "base/lists.h"
#include "base/text.h"
#include "job/outer_launcher.h"

namespace pjrt_bridge::internal {
namespace {

std::string Isolated(const Placement& outer, const std::string& seen, const TaskTraits& traits) {
  return StrCat("This task sees ", seen, ", and not those of the other tasks on its host (",
                outer.local_process_count, " in all). ", traits.if_isolated);
}

TaskShare ShareOfGpus(const Availability& gpus, const TaskTraits& traits, const Placement& outer,
                      const Host& host) {
  const OuterLauncher& launcher = LauncherOf(outer);
  int visible = gpus.device_count, tasks = outer.local_process_count;
  GpuBinding binding = launcher.Binding(host, outer, visible);
  if (int(gpus.chips.size()) == visible && !gpus.problem && !binding.on_host) {
    binding.on_host = visible;  // Nothing is hidden from this task.
  }
  TaskShare share;
  if (visible < tasks || visible == 1) {
    share.devices.emplace(1, binding.position.value_or(outer.local_process_index) % visible);
  }

  std::string seen = Counted(visible, "GPU");
  constexpr char kOneEach[] = "Start at most one task for each GPU.";
  if (binding.on_host && *binding.on_host < tasks) {
    share.warnings.push_back(StrCat("The ", tasks, " tasks on this host have ",
                                    Counted(*binding.on_host, "GPU"), ", so ranks share a GPU. ",
                                    kOneEach));
  } else if (binding.repeats) {
    share.warnings.push_back(
        "The launcher's binding repeats a GPU, so ranks share it. List a "
        "different GPU for each task.");
  } else if (visible < tasks && !(binding.on_host && binding.position)) {
    share.warnings.push_back(StrCat("This task sees ", seen, ", but its host has ", tasks,
                                    " tasks. If others see the same, ranks share a GPU. If not, ",
                                    traits.if_isolated));
  } else if (tasks > 1 && binding.on_host > visible) {
    share.warnings.push_back(Isolated(outer, seen, traits));
  }

  // With LOCAL_RANK alone, the tasks after this one are not counted.
  bool counted = !(launcher.GuessesHosts(host) && host.Variable("LOCAL_RANK"));
  int on_host = binding.on_host.value_or(visible);
  if (counted && on_host > tasks) {
    share.idle_warning = StrCat("This job leaves ", on_host - tasks, " of this host's ", on_host,
                                " GPUs idle: its launcher (", outer.source, ") started ",
                                Counted(tasks, "task"), " here, and each uses one. Start a task ",
                                "for each GPU, or one for each host with a launcher that says so, "
                                "such as torchrun or srun.");
  }
  return share;
}

}  // namespace

StatusOr<TaskShare> ShareOfTask(const Accelerator& accelerator, const Placement& outer,
                                int per_process, const Host& host) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Availability found, accelerator.Probe(host));
  TaskShare share;
  if (accelerator.has_virtual_devices() || found.count_is_assumed || found.device_count == 0) {
    return share;
  }
  TaskTraits traits = accelerator.UnderTasks(host);
  if (traits.is_gpu && per_process == 1) return ShareOfGpus(found, traits, outer, host);
  if (found.device_count != per_process) return share;
  bool lacks_layout = !traits.if_isolated.empty();
  // A host's only task misses no other's devices, so it can be laid out as usual.
  if (lacks_layout && outer.local_process_count == 1) return share;
  share.devices = Iota(per_process);
  share.environment = std::move(traits.own_environment);
  if (lacks_layout) {
    share.warnings.push_back(
        Isolated(outer, Counted(per_process, accelerator.name() + " device"), traits));
  }
  return share;
}

}  // namespace pjrt_bridge::internal
