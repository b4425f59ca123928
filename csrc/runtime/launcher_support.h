#pragma once

#include "job/plan.h"

// What the Python launcher needs of the core. Exported, but no part of the public API.
namespace pjrt_bridge::internal {

struct LaunchRequest {
  std::string kind;  // "spawn" or "run".
  std::string accelerator;
  std::string devices;
  std::optional<std::string> process_count;  // As text, so that any integer gets its error here.
  std::optional<std::string> devices_per_process;
  std::optional<std::string> numa_binding;
  bool is_provisional = false;  // The launch will wait for devices, so others may hold these.
};

// Plans a launch from a process placed as `outer`, and checks that no process holds its devices.
PJRT_BRIDGE_API StatusOr<LaunchPlan> PrepareLaunch(const LaunchRequest& request,
                                                   const Placement& outer, const Host& host);

// Makes this process a new worker: forgets the placement of the template that it was forked from,
// and fixes the one in its environment.
PJRT_BRIDGE_API Status EnterWorker();

// For a process that joins another launcher's job with several devices of its own.
PJRT_BRIDGE_API Status SetDevicesPerProcess(int count);

// Hands this process's devices to `owner`, a framework with a client of its own. Initialize() is
// then FailedPrecondition with `hint`.
PJRT_BRIDGE_API Status CedeDevices(const std::string& owner, const std::string& hint);

// Gives the calling replica the ordinal that such a framework assigned it.
PJRT_BRIDGE_API Status AdoptOrdinal(int ordinal);

// What this process has open that a forked child could not use; nothing if it is clean.
PJRT_BRIDGE_API std::optional<std::string> OpenDriver(const Host& host);

// The devices that Initialize() would take, as the process numbers them.
struct ProcessShare {
  std::string accelerator;
  std::vector<int> devices;
  int current;                     // The calling replica's.
  EnvironmentChanges environment;  // That a task of another launcher needs to reach them.
  std::vector<std::string> warnings;
};

// Needs no client.
PJRT_BRIDGE_API StatusOr<ProcessShare> OwnShare(const Host& host);

// MASTER_ADDR and MASTER_PORT for the job that this process is part of.
PJRT_BRIDGE_API StatusOr<EnvironmentChanges> CurrentRendezvous(const Host& host);

}  // namespace pjrt_bridge::internal
