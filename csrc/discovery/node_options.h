#pragma once

#include "pjrt_bridge/accelerator.h"

namespace pjrt_bridge::internal {

// Tells a client that spans processes which of them it is, by the names that JAX sends any plugin.
inline void SetNodeOptions(const ClientRequest& request, ClientSetup& setup) {
  if (request.process_count <= 1) return;
  setup.options["node_id"] = int64_t{request.process_index};
  setup.options["num_nodes"] = int64_t{request.process_count};
}

}  // namespace pjrt_bridge::internal
