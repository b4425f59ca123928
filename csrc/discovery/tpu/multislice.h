#pragma once

#include "discovery/tpu/slice.h"

// A job of several equal slices, which libtpu connects over the data centre's network.
namespace pjrt_bridge::internal {

inline constexpr char kSliceCount[] = "MEGASCALE_NUM_SLICES";
inline constexpr char kSliceIndex[] = "MEGASCALE_SLICE_ID";
inline constexpr char kCoordinator[] = "MEGASCALE_COORDINATOR_ADDRESS";
inline constexpr char kMegascalePort[] = "MEGASCALE_PORT";
// With any value, libtpu connects no slices.
inline constexpr char kSkipMegascale[] = "SKIP_MEGASCALE_PJRT_CLIENT";
// What describes such a job, in the environment or in cloud metadata.
inline constexpr const char* kMultisliceVariables[] = {kSliceCount, kSliceIndex, kCoordinator,
                                                       kMegascalePort};

// Joins `layout`, which is of the whole of `slice`, to the job's other slices, if it has any.
Status ConnectSlices(const Host& host, const TpuGeneration& generation, const TpuSlice& slice,
                     WorkerLayout& layout);

// Keeps `layout`, which is of part of a host, out of any job of several slices.
void LeaveSlices(const Host& host, WorkerLayout& layout);

}  // namespace pjrt_bridge::internal
