#include "pjrt/element_types.h"

#include "base/text.h"

namespace pjrt_bridge {
namespace {

struct TypeRow {
  ElementType type;
  const char* name;
  size_t bytes;
  PJRT_Buffer_Type pjrt;
  uint64_t xla;
};

constexpr TypeRow kTypes[] = {
    {ElementType::kOther, "other", 0, PJRT_Buffer_Type_INVALID, 0},
    {ElementType::kBool, "bool", 1, PJRT_Buffer_Type_PRED, 1},
    {ElementType::kInt8, "int8", 1, PJRT_Buffer_Type_S8, 2},
    {ElementType::kInt16, "int16", 2, PJRT_Buffer_Type_S16, 3},
    {ElementType::kInt32, "int32", 4, PJRT_Buffer_Type_S32, 4},
    {ElementType::kInt64, "int64", 8, PJRT_Buffer_Type_S64, 5},
    {ElementType::kUint8, "uint8", 1, PJRT_Buffer_Type_U8, 6},
    {ElementType::kUint16, "uint16", 2, PJRT_Buffer_Type_U16, 7},
    {ElementType::kUint32, "uint32", 4, PJRT_Buffer_Type_U32, 8},
    {ElementType::kUint64, "uint64", 8, PJRT_Buffer_Type_U64, 9},
    {ElementType::kFloat16, "float16", 2, PJRT_Buffer_Type_F16, 10},
    {ElementType::kBfloat16, "bfloat16", 2, PJRT_Buffer_Type_BF16, 16},
    {ElementType::kFloat32, "float32", 4, PJRT_Buffer_Type_F32, 11},
    {ElementType::kFloat64, "float64", 8, PJRT_Buffer_Type_F64, 12},
    {ElementType::kComplex64, "complex64", 8, PJRT_Buffer_Type_C64, 15},
    {ElementType::kComplex128, "complex128", 16, PJRT_Buffer_Type_C128, 18}};

template <typename Field, typename Key>
const TypeRow& RowWith(Field TypeRow::* field, const Key& key) {
  for (const TypeRow& row : kTypes) {
    if (row.*field == key) return row;
  }
  return kTypes[0];
}

}  // namespace

std::string ElementTypeName(ElementType type) { return RowWith(&TypeRow::type, type).name; }
ElementType ElementTypeNamed(const std::string& name) { return RowWith(&TypeRow::name, name).type; }

std::optional<size_t> Shape::ByteSize() const {
  int64_t size = RowWith(&TypeRow::type, type).bytes;
  if (size == 0) return std::nullopt;
  for (int64_t dimension : dimensions) {
    if (dimension < 0 || __builtin_mul_overflow(size, dimension, &size)) return std::nullopt;
  }
  return size;
}

std::string Shape::ToString() const {
  return StrCat(ElementTypeName(type), "[", Join(dimensions), "]");
}

namespace internal {

PJRT_Buffer_Type ToPjrtType(ElementType type) { return RowWith(&TypeRow::type, type).pjrt; }
ElementType FromPjrtType(PJRT_Buffer_Type type) { return RowWith(&TypeRow::pjrt, type).type; }
ElementType FromXlaType(uint64_t number) { return RowWith(&TypeRow::xla, number).type; }

}  // namespace internal
}  // namespace pjrt_bridge
