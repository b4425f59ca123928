#pragma once

#include "discovery/tpu/bounds.h"
#include "discovery/tpu/chips.h"

namespace pjrt_bridge::internal {

inline constexpr char kSkipMetadata[] = "TPU_SKIP_MDS_QUERY";

// The hosts whose chips are wired together.
struct TpuSlice {
  std::vector<std::string> hosts = {"localhost"};
  std::string name = "localhost";  // Its first host, as other slices know it.
  int host_index = 0;
  Bounds host_bounds;
  Bounds chips_per_host;
  std::vector<std::string> warnings;
  // What cloud metadata says of other slices, where the environment does not.
  EnvironmentChanges multislice;
};

// Whether lower-case text could be a host's name or IPv4 address.
bool IsHostName(const std::string& text);

// From the variables if they tell, else from cloud metadata. The host must have 1, 2, 4 or 8 chips.
StatusOr<TpuSlice> FindSlice(const Host& host, const TpuInventory& tpus);

// What the metadata server at `address` (host or host:port) says of this host's slice, as the
// variables that would say the same. Waits at most 2 s, and keeps an answer for the process's life.
// NotFound if the server says nothing; Unavailable if it describes only part of a slice.
StatusOr<EnvironmentChanges> QuerySliceMetadata(const std::string& address);

}  // namespace pjrt_bridge::internal
