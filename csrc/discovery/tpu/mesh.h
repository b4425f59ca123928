#pragma once

#include "discovery/tpu/slice.h"

// How processes divide a grid of chips, and the variables that tell libtpu so.
namespace pjrt_bridge::internal {

inline constexpr int kFirstMeshPort = 8476;
// A process's place among its slice's.
inline constexpr char kTaskId[] = "CLOUD_TPU_TASK_ID";

// Refuses a subset that libtpu cannot form, listing those that it can.
Status CheckTpuSubset(const TpuInventory& tpus, const Selection& selection);

// The sets of `size` visible devices that form a mesh and are known to be wired together, or else
// all the visible devices, if they are so many and form one.
std::vector<std::vector<int>> TpuGroups(const TpuInventory& tpus, int size);

// Processes on some of this host's chips, which take no part in a slice.
StatusOr<WorkerLayout> LayOutSubset(const TpuInventory& tpus, const Selection& selection);

// Processes on all of this host's chips, as on every other host of `slice`.
StatusOr<WorkerLayout> LayOutSlice(const TpuInventory& tpus, const Selection& selection,
                                   const TpuSlice& slice);

}  // namespace pjrt_bridge::internal
