#pragma once

#include <string_view>

#include "pjrt_bridge/client.h"

// Ways in which some CPU plugins silently give wrong values. No version number tells which do.
namespace pjrt_bridge::internal {

struct CompilerFaults {
  // Where a pass has introduced a transpose, as for a gather or a convolution, constant folding
  // mixes up the elements in the arithmetic that follows. Only turning it off covers every pass.
  bool folds_wrongly = false;
  // Minimum and maximum pass over a NaN in one of their operands.
  bool drops_nans = false;
};

// A program that shows the faults.
extern const std::string_view kFaultProbe;

// Runs the compiled kFaultProbe, which is for the client's first device.
StatusOr<CompilerFaults> FindFaults(const Client& client, const Executable& probe);

// The XLA options that avoid `faults`, and keep what the user's `xla_flags` ask for.
Options Workarounds(const CompilerFaults& faults, std::string_view xla_flags);

}  // namespace pjrt_bridge::internal
