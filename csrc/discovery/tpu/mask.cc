#include "discovery/tpu/mask.h"

#include "base/lists.h"
#include "base/text.h"
#include "discovery/tpu/bounds.h"

namespace pjrt_bridge::internal {
namespace {

constexpr char kPaths[] = "TPU_VISIBLE_DEVICE_PATHS";
constexpr char kChips[] = "TPU_VISIBLE_CHIPS";
// libtpu obeys the first of these that is not empty.
constexpr const char* kVariables[] = {kPaths, kChips, kVisibleDevices};

struct Mask {
  std::string variable;
  std::string value;
  std::vector<std::string> entries;

  std::string ToString() const { return StrCat(variable, "=", value); }
};

std::optional<Mask> MaskOf(const Host& host) {
  for (const char* variable : kVariables) {
    if (auto value = host.Variable(variable)) return Mask{variable, *value, SplitList(*value)};
  }
  return std::nullopt;
}

// The units that each index of a mask stands for.
using Choices = std::vector<std::vector<TpuUnit>>;

Choices ChoicesAmong(const std::vector<TpuUnit>& listed, bool counts_cores) {
  Choices choices;
  for (const TpuUnit& unit : listed) {
    std::optional<int> index = counts_cores ? unit.index : unit.chip_index;
    if (!index) continue;
    choices.resize(*index + 1);
    choices.back().push_back(unit);
  }
  return choices;
}

StatusOr<std::vector<TpuUnit>> UnitsByIndex(const Mask& mask, const Choices& choices,
                                            const std::string& noun) {
  int count = choices.size();
  std::vector<int> indices;
  for (const std::string& entry : mask.entries) indices.push_back(ParseInteger(entry).value_or(-1));
  // libtpu skips an index past the end. We accept one only if the list also names every chip, as
  // in 0,...,7 on a 7x host of 4 chips.
  std::vector<int> all = Iota(count);
  bool names_all = count > 0 && std::all_of(all.begin(), all.end(),
                                            [&](int index) { return Contains(indices, index); });
  for (auto index = indices.begin(); index != indices.end(); ++index) {
    bool repeated = std::find(indices.begin(), index, *index) != index;
    if (*index >= 0 && !repeated && (*index < count || names_all)) continue;
    return InvalidArgumentError(
        StrCat(mask.ToString(), " cannot be used: ", Quoted(mask.entries[index - indices.begin()]),
               " is repeated or names none of the ", Counted(count, noun),
               " that this process can see, which it counts from 0."),
        StrCat("List distinct numbers below ", count, ", or unset ", mask.variable, "."));
  }
  std::vector<TpuUnit> units;
  for (const std::vector<TpuUnit>& choice : Pick(choices, indices)) {
    units.insert(units.end(), choice.begin(), choice.end());
  }
  return units;
}

StatusOr<std::vector<TpuUnit>> UnitsByPath(const Mask& mask, const Choices& choices,
                                           const std::vector<TpuUnit>& listed) {
  std::vector<std::string> nodes;
  for (const TpuUnit& unit : listed) nodes.push_back(unit.node);
  std::vector<int> indices;
  for (const std::string& path : mask.entries) {
    auto node = std::find(nodes.begin(), nodes.end(), path);
    if (node == nodes.end()) {
      return InvalidArgumentError(
          StrCat(mask.ToString(), " cannot be used: ", Quoted(path),
                 " is not a TPU's node that this process can see."),
          StrCat("List some of ", Join(nodes, ", "), ", or unset ", mask.variable, "."));
    }
    // The first node of a chip stands for the whole chip.
    std::vector<TpuUnit> named = {listed[node - nodes.begin()]};
    for (const std::vector<TpuUnit>& choice : choices) {
      if (choice[0].node == path) named = choice;
    }
    for (const TpuUnit& unit : named) {
      if (!Contains(indices, unit.index)) indices.push_back(unit.index);
    }
  }
  return Pick(listed, indices);
}

}  // namespace

bool MaskHidesAll(const Host& host) {
  std::optional<Mask> mask = MaskOf(host);
  return mask && mask->entries == std::vector<std::string>{"-1"};
}

bool MaskCountsCores(const Host& host) {
  return SplitList(BoundsInForce(host, kChipBoundsNames)).size() == 4 ||
         SplitList(BoundsInForce(host, kProcessBoundsNames)).size() == 4;
}

StatusOr<MaskedUnits> ApplyMask(const Host& host, const TpuGeneration& generation,
                                const std::vector<TpuUnit>& listed) {
  std::optional<Mask> mask = MaskOf(host);
  if (!mask) return MaskedUnits{listed, OkStatus()};
  MaskedUnits masked;
  if (!MaskHidesAll(host)) {
    bool counts_cores = generation.units_per_chip > 1 && MaskCountsCores(host);
    Choices choices = ChoicesAmong(listed, counts_cores);
    PJRT_BRIDGE_ASSIGN_OR_RETURN(
        masked.units, mask->variable == kPaths
                          ? UnitsByPath(*mask, choices, listed)
                          : UnitsByIndex(*mask, choices, counts_cores ? "core" : "chip"));
  }
  if (masked.units.size() < listed.size()) {
    int width = generation.devices_per_unit;
    masked.shortfall =
        NotFoundError(StrCat("Of ", Counted(listed.size() * width, "TPU device"), ", ",
                             mask->ToString(), " leaves ", masked.units.size() * width, "."),
                      StrCat("To use others, change or unset ", mask->variable, "."));
  }
  return masked;
}

EnvironmentChanges NoMask() {
  EnvironmentChanges changes;
  for (const char* variable : kVariables) changes[variable] = std::nullopt;
  return changes;
}

EnvironmentChanges MaskFor(const std::vector<TpuUnit>& units) {
  std::vector<int> indices;
  for (const TpuUnit& unit : units) {
    int index = units.size() == 1 ? unit.index : *unit.chip_index;
    if (!Contains(indices, index)) indices.push_back(index);
  }
  EnvironmentChanges changes = NoMask();
  changes[kChips] = changes[kVisibleDevices] = Join(indices);
  return changes;
}

}  // namespace pjrt_bridge::internal
