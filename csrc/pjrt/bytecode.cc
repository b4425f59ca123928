// Follows mlir.llvm.org/docs/BytecodeFormat. Each reader throws std::out_of_range on bytes that it
// cannot follow, and consumes a byte at each step, so damaged input ends every loop.
#include "pjrt/bytecode.h"

#include <cstring>
#include <map>
#include <stdexcept>

#include "base/text.h"

namespace pjrt_bridge::internal {
namespace {

enum SectionId { kStrings, kDialects, kAttributes, kAttributeSizes, kOperations, kProperties = 8 };
// Which parts follow an operation's name.
enum : uint8_t {
  kHasAttributes = 1,
  kHasResults = 2,
  kHasOperands = 4,
  kHasSuccessors = 8,
  kHasRegions = 16,
  kHasUseOrders = 32,
  kHasProperties = 64,
};

// Each collective, and which of its properties lists replicas. StableHLO and its portable form,
// whose names end in a version, agree on both.
constexpr std::pair<std::string_view, int> kCollectives[] = {
    {"all_gather", 2},     {"all_reduce", 1},           {"all_to_all", 2},
    {"reduce_scatter", 1}, {"collective_broadcast", 1}, {"collective_permute", 1}};

class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  bool AtEnd() const { return rest_.empty(); }

  std::string_view Bytes(uint64_t size) {
    std::string_view taken = rest_.substr(0, size);
    rest_ = rest_.substr(size);
    return taken;
  }

  uint8_t Byte() { return Bytes(1)[0]; }
  std::string_view Blob() { return Bytes(Number()); }

  std::string_view TerminatedText() {
    std::string_view text = Bytes(rest_.find('\0'));
    Byte();
    return text;
  }

  // The first byte's trailing zeros count the bytes that follow.
  uint64_t Number() {
    uint8_t first = Byte();
    int more = first == 0 ? 8 : __builtin_ctz(first);
    uint64_t high = 0;
    std::memcpy(&high, Bytes(more).data(), more);
    return first == 0 ? high : (high << 8 | first) >> (more + 1);
  }

  std::pair<uint64_t, bool> NumberAndFlag() {
    uint64_t both = Number();
    return {both >> 1, both & 1};
  }

  uint64_t SkipNumbers(uint64_t count) {
    for (uint64_t index = 0; index < count; ++index) Number();
    return count;
  }

  // Reads up to a section's contents, and gives its id and size. Alignment counts from `file`.
  std::pair<int, uint64_t> SectionHead(const char* file) {
    uint8_t id = Byte();
    uint64_t size = Number(), alignment = id & 0x80 ? std::max<uint64_t>(Number(), 1) : 1;
    while ((rest_.data() - file) % alignment != 0) Byte();
    return {id & 0x7f, size};
  }

 private:
  std::string_view rest_;
};

std::vector<std::string_view> ReadStrings(Reader section) {
  std::vector<uint64_t> sizes;  // The last string's comes first.
  for (uint64_t count = section.Number(); count > 0; --count) sizes.push_back(section.Number());
  std::vector<std::string_view> strings;
  for (auto size = sizes.rbegin(); size != sizes.rend(); ++size) {
    strings.push_back(section.Bytes(*size));
  }
  return strings;
}

// The numbers in the groups, one for each dialect, that fill the rest of a section.
std::vector<uint64_t> ReadGroups(Reader section) {
  std::vector<uint64_t> numbers;
  while (!section.AtEnd()) {
    section.Number();
    for (uint64_t count = section.Number(); count > 0; --count) {
      numbers.push_back(section.NumberAndFlag().first);
    }
  }
  return numbers;
}

// The index of each operation's name among the strings.
std::vector<uint64_t> ReadOperationNames(Reader section, const char* file) {
  for (uint64_t dialects = section.Number(); dialects > 0; --dialects) {
    bool has_version = section.NumberAndFlag().second;
    if (has_version) section.Bytes(section.SectionHead(file).second);
  }
  section.Number();
  return ReadGroups(section);
}

std::vector<std::string_view> ReadAttributes(Reader sizes, Reader data) {
  sizes.SkipNumbers(2);
  std::vector<std::string_view> attributes;  // Then the types.
  for (uint64_t size : ReadGroups(sizes)) attributes.push_back(data.Bytes(size));
  return attributes;
}

std::vector<std::string_view> ReadProperties(Reader section) {
  std::vector<std::string_view> properties;
  for (uint64_t count = section.Number(); count > 0; --count) properties.push_back(section.Blob());
  return properties;
}

void SkipUseOrders(Reader& code, uint64_t value_count) {
  for (uint64_t lists = value_count > 1 ? code.Number() : 1; lists > 0; --lists) {
    if (value_count > 1) code.Number();
    code.SkipNumbers(code.NumberAndFlag().first);
  }
}

// Gives the number of operations that follow.
uint64_t ReadBlockHead(Reader& code) {
  auto [operations, has_arguments] = code.NumberAndFlag();
  if (!has_arguments) return operations;
  uint64_t arguments = code.Number();
  for (uint64_t index = 0; index < arguments; ++index) {
    bool has_location = code.NumberAndFlag().second;
    if (has_location) code.Number();
  }
  if (code.Byte() != 0) SkipUseOrders(code, arguments);
  return operations;
}

// The indices of the name and the properties of each operation that has properties.
std::vector<std::pair<uint64_t, uint64_t>> ReadOperations(Reader code, const char* file) {
  enum Kind { kRegion, kBlock, kOperation };
  std::vector<std::pair<uint64_t, uint64_t>> found;
  // How many of each kind are still to come, from the outermost level inwards.
  for (std::vector<std::pair<Kind, uint64_t>> pending = {{kBlock, 1}}; !pending.empty();) {
    Kind kind = pending.back().first;
    if (pending.back().second-- == 0) {
      pending.pop_back();
    } else if (kind == kRegion) {
      pending.push_back({kBlock, code.Number()});
      if (pending.back().second > 0) code.Number();
    } else if (kind == kBlock) {
      pending.push_back({kOperation, ReadBlockHead(code)});
    } else {
      uint64_t name = code.Number();
      uint8_t parts = code.Byte();
      code.SkipNumbers(parts & kHasAttributes ? 2 : 1);
      if (parts & kHasProperties) found.push_back({name, code.Number()});
      uint64_t results = parts & kHasResults ? code.SkipNumbers(code.Number()) : 0;
      if (parts & kHasOperands) code.SkipNumbers(code.Number());
      if (parts & kHasSuccessors) code.SkipNumbers(code.Number());
      if (parts & kHasUseOrders) SkipUseOrders(code, results);
      if (!(parts & kHasRegions)) continue;
      auto [regions, in_own_section] = code.NumberAndFlag();
      if (in_own_section) code.SectionHead(file);
      pending.push_back({kRegion, regions});
    }
  }
  return found;
}

std::vector<int64_t> StablehloVersion(std::string_view producer) {
  constexpr std::string_view kPrefix = "StableHLO_v";
  std::vector<int64_t> version;
  if (!StartsWith(producer, kPrefix)) return version;
  for (const std::string& part : Split(producer.substr(kPrefix.size()), '.')) {
    version.push_back(ParseInteger(part).value_or(0));
  }
  return version;
}

// -1 if the attribute is no dense array.
int64_t HighestIn(Reader attribute) {
  constexpr uint64_t kPortableTensor = 15, kBuiltinDenseElements = 18;
  uint64_t kind = attribute.Number();
  if (kind != kPortableTensor && kind != kBuiltinDenseElements) return -1;
  attribute.Number();  // Its type.
  return HighestInt64In(attribute.Blob());
}

BytecodeFacts ReadAfterVersion(Reader file, const char* start) {
  BytecodeFacts facts{StablehloVersion(file.TerminatedText())};
  std::map<int, Reader> sections;
  while (!file.AtEnd()) {
    auto [id, size] = file.SectionHead(start);
    sections.emplace(id, file.Bytes(size));
  }
  auto strings = ReadStrings(sections.at(kStrings));
  auto names = ReadOperationNames(sections.at(kDialects), start);
  auto attributes = ReadAttributes(sections.at(kAttributeSizes), sections.at(kAttributes));
  auto properties = ReadProperties(sections.at(kProperties));
  for (auto [name, own_properties] : ReadOperations(sections.at(kOperations), start)) {
    for (auto [collective, place] : kCollectives) {
      if (!StartsWith(strings.at(names.at(name)), collective)) continue;
      Reader own(properties.at(own_properties));
      own.SkipNumbers(place);
      facts.highest_replica =
          std::max(facts.highest_replica, HighestIn(Reader(attributes.at(own.Number()))));
    }
  }
  return facts;
}

}  // namespace

std::optional<BytecodeFacts> ReadBytecode(std::string_view program) {
  try {
    Reader file(program);
    if (file.Bytes(kBytecodeMagic.size()) != kBytecodeMagic) return std::nullopt;
    if (uint64_t format = file.Number(); format != 5 && format != 6) return std::nullopt;
    return ReadAfterVersion(file, program.data());
  } catch (const std::out_of_range&) {
    return std::nullopt;
  }
}

int64_t HighestInt64In(std::string_view data) {
  int64_t highest = -1;
  for (int64_t value; data.size() >= sizeof value; data.remove_prefix(sizeof value)) {
    std::memcpy(&value, data.data(), sizeof value);
    highest = std::max(highest, value);
  }
  return highest;
}

}  // namespace pjrt_bridge::internal
