#pragma once

#include "pjrt_bridge/accelerator.h"

namespace pjrt_bridge::internal {

std::shared_ptr<const Accelerator> MakeCpu();
std::shared_ptr<const Accelerator> MakeCuda();
std::shared_ptr<const Accelerator> MakeTpu();
std::shared_ptr<const Accelerator> MakeRocm();
std::shared_ptr<const Accelerator> MakeXpu();

// The name under which a registry files `text`: trimmed, and in lower case.
PJRT_BRIDGE_API std::string CanonicalName(const std::string& text);

// Whether a canonical name is a letter followed by letters, digits and underscores.
bool IsValidName(const std::string& name);

// Whether the canonical name `general` can mean `specific`: it is the same, or "gpu" for a GPU's.
bool CanMean(const std::string& general, const std::string& specific);

}  // namespace pjrt_bridge::internal
