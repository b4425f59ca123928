// The first entry fixes the kind of a mask: index, GPU UUID or MIG instance. The driver stops at
// the first entry that it cannot use, and a repeat empties the whole list.
#include <cstdlib>

#include "base/lists.h"
#include "base/text.h"
#include "discovery/cuda/gpus.h"

namespace pjrt_bridge::internal {
namespace {

// Like the driver, takes the leading integer: " +1gpu" is 1.
std::optional<size_t> ByIndex(const std::string& entry, const std::vector<Gpu>& gpus) {
  char* end = nullptr;
  long index = std::strtol(entry.c_str(), &end, 10);
  if (end == entry.c_str() || index < 0 || size_t(index) >= gpus.size()) return std::nullopt;
  return index;
}

// Any unique prefix of a UUID.
std::optional<size_t> ByUuid(const std::string& entry, const std::vector<Gpu>& gpus) {
  if (!StartsWith(entry, "GPU-")) return std::nullopt;
  std::optional<size_t> match;
  for (size_t index = 0; index < gpus.size(); ++index) {
    if (!StartsWith(gpus[index].uuid, entry)) continue;
    if (match) return std::nullopt;
    match = index;
  }
  return match;
}

// "MIG-<uuid>", or "MIG-<GPU uuid>/<gpu instance>/<compute instance>". Without NVML no instance is
// known, and the user's word is taken.
bool IsMigInstance(const std::string& entry, const std::vector<Gpu>& gpus) {
  if (StartsWith(entry, "MIG-GPU-"))
    return ByUuid(Split(entry.substr(4), '/')[0], gpus).has_value();
  bool any_known = false;
  for (const Gpu& gpu : gpus) {
    for (const std::string& uuid : gpu.mig_uuids) {
      if (StartsWith(uuid, entry)) return true;
      any_known = true;
    }
  }
  return !any_known && !gpus.empty();
}

// Many drivers give a process one instance however many it is shown, so only one is counted.
VisibleGpus FirstMigInstance(const std::vector<std::string>& instances) {
  return {{instances[0]}, instances.size() > 1 ? "a process can use only one MIG instance" : ""};
}

VisibleGpus Unmasked(const std::vector<Gpu>& gpus) {
  VisibleGpus visible{{}, "", Iota(gpus.size())};
  std::vector<std::string> instances;
  for (const Gpu& gpu : gpus) {
    visible.entries.push_back(StrCat(visible.entries.size()));
    instances.insert(instances.end(), gpu.mig_uuids.begin(), gpu.mig_uuids.end());
  }
  return instances.empty() ? visible : FirstMigInstance(instances);
}

}  // namespace

VisibleGpus ApplyCudaMask(const std::optional<std::string>& mask, const std::vector<Gpu>& gpus) {
  if (!mask) return Unmasked(gpus);
  std::vector<std::string> entries = Split(*mask, ',');
  if (Trim(entries.back()).empty()) entries.pop_back();
  auto stops_at = [](const std::string& entry) {
    return StrCat("the driver stops reading at ", Quoted(entry), ", which names no single GPU");
  };
  if (StartsWith(*mask, "MIG-")) {
    if (IsMigInstance(entries[0], gpus)) return FirstMigInstance(entries);
    return {{}, stops_at(entries[0])};
  }

  bool by_uuid = StartsWith(*mask, "GPU-");
  VisibleGpus visible;
  for (const std::string& entry : entries) {
    std::optional<size_t> index = by_uuid ? ByUuid(entry, gpus) : ByIndex(entry, gpus);
    if (!index) return {visible.entries, stops_at(entry), visible.positions};
    if (Contains(visible.positions, int(*index))) {
      return {{}, StrCat(Quoted(entry), " repeats a GPU, which makes the driver drop them all")};
    }
    visible.positions.push_back(*index);
    visible.entries.push_back(by_uuid ? entry : StrCat(*index));
  }
  return visible;
}

}  // namespace pjrt_bridge::internal
