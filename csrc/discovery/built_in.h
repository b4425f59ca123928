#pragma once

#include "pjrt_bridge/accelerator.h"

namespace pjrt_bridge::internal {

std::shared_ptr<const Accelerator> MakeCpu();
std::shared_ptr<const Accelerator> MakeCuda();
std::shared_ptr<const Accelerator> MakeTpu();

// The name under which a registry files `text`: trimmed, in lower case, and "cuda" for "gpu".
PJRT_BRIDGE_API std::string CanonicalName(const std::string& text);

}  // namespace pjrt_bridge::internal
