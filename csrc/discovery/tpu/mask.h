#pragma once

#include "discovery/tpu/chips.h"

// The variables that narrow libtpu to some of a host's chips, read and written as libtpu reads
// them.
namespace pjrt_bridge::internal {

// The only mask that TorchTPU obeys, if it names one device. Otherwise it takes the local rank's.
inline constexpr char kVisibleDevices[] = "TPU_VISIBLE_DEVICES";

// Whether the mask is -1, which asks for no TPU. An empty mask is no mask to libtpu.
bool MaskHidesAll(const Host& host);

// Whether a mask's entry is one core of a 7x chip, not the chip: so it is when the bounds of the
// process or of its mesh have a fourth axis. libtpu then gives the process exactly one core.
bool MaskCountsCores(const Host& host);

struct MaskedUnits {
  std::vector<TpuUnit> units;  // In the mask's order.
  Status shortfall;            // Names the variable, if it left some out.
};

// What the host's variables leave of `listed`, which are the units whose nodes libtpu can see.
StatusOr<MaskedUnits> ApplyMask(const Host& host, const TpuGeneration& generation,
                                const std::vector<TpuUnit>& listed);

// Removes every variable that narrows libtpu.
EnvironmentChanges NoMask();

// Gives a process just `units`: whole chips, or one core, whose bounds must then have four axes.
EnvironmentChanges MaskFor(const std::vector<TpuUnit>& units);

}  // namespace pjrt_bridge::internal
