#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "pjrt_bridge/export.h"

namespace pjrt_bridge {

enum class ElementType {
  kOther,  // A type that programs may pass along but the host cannot read, such as a 4-bit one.
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kFloat16,
  kBfloat16,
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
};

// NumPy's name for the type, such as "float32".
PJRT_BRIDGE_API std::string ElementTypeName(ElementType type);
// The inverse; kOther for any other name.
PJRT_BRIDGE_API ElementType ElementTypeNamed(const std::string& name);

// A dense, row-major array's type and dimensions. A scalar has no dimensions.
struct PJRT_BRIDGE_API Shape {
  ElementType type = ElementType::kOther;
  std::vector<int64_t> dimensions;

  // Nothing for kOther, a negative dimension, or a size that overflows.
  std::optional<size_t> ByteSize() const;
  // Such as "float32[2,3]".
  std::string ToString() const;

  bool operator==(const Shape& other) const {
    return type == other.type && dimensions == other.dimensions;
  }
};

}  // namespace pjrt_bridge
