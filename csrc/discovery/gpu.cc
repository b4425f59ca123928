#include "discovery/gpu.h"

#include <unistd.h>

#include "base/fork_guard.h"
#include "base/lists.h"
#include "base/text.h"
#include "discovery/node_options.h"
#include "discovery/plugin_search.h"

namespace pjrt_bridge::internal {

bool HidesAllOnPurpose(const std::optional<std::string>& mask) {
  if (!mask) return false;
  std::vector<std::string> entries = SplitList(*mask);
  return entries.empty() || entries == std::vector<std::string>{"-1"};
}

std::string Assignment(const std::string& variable, const std::string& value) {
  return StrCat(variable, "=", value.empty() ? "\"\"" : value);
}

WorkerLayout LayOutGpuWorkers(const Selection& selection, const std::vector<std::string>& visible,
                              const std::vector<std::string>& masks) {
  Selection renumbered = selection;
  renumbered.devices = Iota(selection.devices.size());
  WorkerLayout layout;
  for (int process = 0; process < selection.process_count; ++process) {
    layout.workers.push_back({{}, renumbered.Share(process)});
  }
  if (selection.devices == Iota(visible.size())) return layout;
  for (const std::string& mask : masks) {
    layout.import_environment[mask] = Join(Pick(visible, selection.devices));
  }
  return layout;
}

ClientSetup GpuClientSetup(const std::string& platform_name, const ClientRequest& request) {
  ClientSetup setup;
  setup.options["platform_name"] = platform_name;
  setup.options["preallocate"] = false;  // Else it takes 75% of a GPU that torch also needs.
  setup.options["visible_devices"] =
      std::vector<int64_t>(request.devices.begin(), request.devices.end());
  SetNodeOptions(request, setup);
  setup.compiler.wants_ascending_devices = true;
  return setup;
}

void AddGpuLabel(const std::string& accelerator, const std::string& index, const Chip& chip,
                 AcceleratorProfile& profile) {
  profile.device_labels.push_back(StrCat(index, " (", accelerator, ":",
                                         profile.device_labels.size(), ", at ", chip.address, ")"));
}

std::optional<Status> BlameFork(const Status& failure, const std::string& runtime) {
  if (LoaderPid() == getpid()) return std::nullopt;
  return Status(failure.code(),
                StrCat(failure.message(), "\nThe likely cause is a fork: process ", getpid(),
                       " was forked from process ", LoaderPid(), ", and ", runtime,
                       " cannot start in the child of a process that has used it."),
                StrCat("Start workers with pjrt_bridge.spawn, or fork before any library touches ",
                       runtime, ", as torch.cuda.is_available() does."));
}

Status MaskCameTooLate(const std::string& masks, int device, const std::string& wanted,
                       const std::string& taken) {
  return FailedPreconditionError(
      StrCat("Cannot use ", masks, " in this process: the GPU driver is already awake, and reads ",
             "its mask only once. Device ", device, " should be GPU ", wanted, ", but ",
             taken.empty() ? "the driver has no such device" : "is GPU " + taken, "."),
      "Choose the GPUs before anything uses them, even torch.cuda.is_available(). To move to other "
      "GPUs, restart the process, or do the work in workers that spawn starts.");
}

Status MaskMemory::Check(const std::string& masks, const std::vector<std::string>& fallback,
                         const std::vector<std::string>& visible,
                         const std::vector<int>& devices) const {
  const std::vector<std::string>* expected = expected_.Get();
  const std::vector<std::string>& taken = expected != nullptr ? *expected : fallback;
  for (size_t device : devices) {
    std::string has = device < taken.size() ? taken[device] : "";
    if (device < visible.size() && has != visible[device]) {
      return MaskCameTooLate(masks, device, visible[device], has);
    }
  }
  return OkStatus();
}

Status MaskMemory::Agree(bool is_awake, const std::string& masks,
                         const std::vector<std::string>& fallback,
                         const std::vector<std::string>& visible, const std::vector<int>& devices) {
  if (is_awake) return Check(masks.empty() ? "all the GPUs" : masks, fallback, visible, devices);
  Expect(visible);
  return OkStatus();
}

bool LacksLibrary(const Status& failure) {
  return failure.message().find("which was not found") != std::string::npos;
}

void NoteTorchBuild(const Host& host, const std::string& hardware, AcceleratorProfile& profile) {
  if (!FindUnderRoots(host, "torch/version.py")) return;
  std::string version = TorchBuiltFor(host, profile.torch_runtime);
  profile.facts["torch"] = version.empty()
                               ? StrCat("The installed torch is not built for ", hardware, ".")
                               : StrCat("The installed torch is built for ",
                                        Upper(profile.torch_runtime), " ", version, ".");
}

TaskTraits GpuAccelerator::UnderTasks(const Host&) const {
  return {true,
          StrCat(collectives_, " can fail between such tasks. Let every task see all the GPUs; ",
                 "in Slurm, use --gpus-per-node or add --gpu-bind=none.")};
}

}  // namespace pjrt_bridge::internal
