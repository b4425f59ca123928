#pragma once

#include "pjrt_bridge/accelerator.h"
#include "pjrt_bridge/placement.h"

namespace pjrt_bridge::internal {

struct TaskShare {
  // Set if the task sees too few devices to lay out all the host's tasks, and takes these as they
  // are numbered now.
  std::optional<std::vector<int>> devices;
  std::vector<std::string> warnings;
  std::optional<std::string> idle_warning;  // For a caller who did not choose the devices.
  EnvironmentChanges environment = {};      // Goes with `devices`.
};

// What a task of another launcher can make of the devices that it sees, needing `per_process`.
StatusOr<TaskShare> ShareOfTask(const Accelerator& accelerator, const Placement& outer,
                                int per_process, const Host& host);

}  // namespace pjrt_bridge::internal
