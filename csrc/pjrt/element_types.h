#pragma once

#include <pjrt_c_api.h>

#include "pjrt_bridge/shape.h"

namespace pjrt_bridge::internal {

PJRT_Buffer_Type ToPjrtType(ElementType type);
ElementType FromPjrtType(PJRT_Buffer_Type type);
// From XLA's PrimitiveType, which its protobufs use and which is numbered differently.
ElementType FromXlaType(uint64_t number);

}  // namespace pjrt_bridge::internal
