#include "pjrt/protos.h"

#include <set>

#include "pjrt/element_types.h"

namespace pjrt_bridge::internal {
namespace {

enum WireType { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

std::string Varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string IntegerField(int number, int64_t value) {
  return Varint(number << 3 | kVarint) + Varint(value);
}

std::string BytesField(int number, const std::string& bytes) {
  return Varint(number << 3 | kBytes) + Varint(bytes.size()) + bytes;
}

// The bytes of the varint at the front of `rest`, which it drops.
std::string_view TakeVarint(std::string_view& rest) {
  size_t size = 0;
  while (size < rest.size() && (rest[size++] & 0x80)) {
  }
  std::string_view taken = rest.substr(0, size);
  rest.remove_prefix(size);
  return taken;
}

uint64_t Decode(std::string_view varint) {
  uint64_t value = 0;
  for (auto byte = varint.rbegin(); byte != varint.rend(); ++byte)
    value = value << 7 | (*byte & 0x7f);
  return value;
}

// The bytes of each occurrence of a field.
std::vector<std::string_view> Fields(std::string_view message, uint64_t number) {
  std::vector<std::string_view> found;
  while (!message.empty()) {
    uint64_t tag = Decode(TakeVarint(message));
    std::string_view value;
    if (int type = tag & 7; type == kVarint) {
      value = TakeVarint(message);
    } else {
      size_t size = type == kBytes ? Decode(TakeVarint(message)) : type == kFixed64 ? 8 : 4;
      value = message.substr(0, size);
      message.remove_prefix(value.size());
    }
    if (tag >> 3 == number) found.push_back(value);
  }
  return found;
}

std::string_view Field(std::string_view message, uint64_t number) {
  std::vector<std::string_view> found = Fields(message, number);
  return found.empty() ? std::string_view() : found.back();
}

std::vector<int64_t> Integers(std::string_view message, uint64_t number) {
  std::vector<int64_t> values;
  for (std::string_view packed : Fields(message, number)) {
    while (!packed.empty()) values.push_back(Decode(TakeVarint(packed)));
  }
  return values;
}

// Fields of ShapeProto, and two values of its element type.
constexpr int kElementType = 2, kDimensions = 3, kTupleShapes = 4, kIsDynamicDimension = 6;
constexpr uint64_t kTuple = 13, kToken = 17;

uint64_t TypeOf(std::string_view shape) { return Decode(Field(shape, kElementType)); }

Shape ToShape(std::string_view shape) {
  return {FromXlaType(TypeOf(shape)), Integers(shape, kDimensions)};
}

bool IsPlain(std::string_view shape) {
  for (int64_t is_dynamic : Integers(shape, kIsDynamicDimension)) {
    if (is_dynamic) return false;
  }
  return TypeOf(shape) != kTuple && TypeOf(shape) != kToken;
}

// Fields of HloModuleProto.
constexpr int kProgramShape = 4, kAliases = 8, kDonors = 18;

// The parameters that a module ties to a result, and those that it only offers.
std::vector<int64_t> DonatableParameters(std::string_view module) {
  constexpr int kEntries = 1, kAliasedParameter = 2, kDonor = 1;
  std::set<int64_t> parameters;
  for (auto [list, number] : {std::pair(kAliases, kAliasedParameter), {kDonors, kDonor}}) {
    for (std::string_view entry : Fields(Field(module, list), kEntries)) {
      parameters.insert(Decode(Field(entry, number)));
    }
  }
  return {parameters.begin(), parameters.end()};
}

}  // namespace

std::string CompileOptionsProto(const std::vector<int>& device_ids, const Options& xla_options) {
  constexpr int kBuildOptions = 3, kOverrides = 7, kName = 1, kValue = 2, kText = 1, kFlag = 2;
  constexpr int kDeviceOrdinal = 1, kReplicas = 4, kPartitions = 5, kAssignment = 9;
  constexpr int kReplicaCount = 1, kComputationCount = 2, kComputationDevices = 3, kDeviceIds = 1;
  std::string ids;
  for (int id : device_ids) ids += Varint(id);
  std::string assignment = IntegerField(kReplicaCount, device_ids.size()) +
                           IntegerField(kComputationCount, 1) +
                           BytesField(kComputationDevices, BytesField(kDeviceIds, ids));
  std::string overrides;
  for (const auto& [name, value] : xla_options) {
    const std::string* text = std::get_if<std::string>(&value);
    std::string typed =
        text ? BytesField(kText, *text) : IntegerField(kFlag, std::get<bool>(value));
    overrides += BytesField(kOverrides, BytesField(kName, name) + BytesField(kValue, typed));
  }
  // Each is written, because XLA reads an omitted field as 0 and not as its usual default.
  return BytesField(kBuildOptions,
                    IntegerField(kDeviceOrdinal, -1) + IntegerField(kReplicas, device_ids.size()) +
                        IntegerField(kPartitions, 1) + BytesField(kAssignment, assignment)) +
         overrides;
}

std::string SignatureFields(std::string_view format, std::string_view program) {
  constexpr int kModule = 1;
  if (format != "hlo" && format != "hlo_with_config") return "";
  std::string_view module = format == "hlo" ? program : Field(program, kModule);
  std::string fields;
  for (int number : {kProgramShape, kAliases, kDonors}) {
    fields += BytesField(number, std::string(Field(module, number)));
  }
  return fields;
}

std::optional<Signature> ReadSignature(std::string_view fields) {
  constexpr int kParameters = 1, kResult = 2;
  std::string_view shapes = Field(fields, kProgramShape);
  if (shapes.empty()) return std::nullopt;

  Signature signature;
  for (std::string_view parameter : Fields(shapes, kParameters)) {
    signature.parameters.push_back(ToShape(parameter));
    signature.plain &= IsPlain(parameter);
  }
  std::string_view result = Field(shapes, kResult);
  for (std::string_view output :
       TypeOf(result) == kTuple ? Fields(result, kTupleShapes) : std::vector{result}) {
    signature.results.push_back(ToShape(output));
    signature.plain &= IsPlain(output);
  }
  signature.donatable = DonatableParameters(fields);
  return signature;
}

}  // namespace pjrt_bridge::internal
