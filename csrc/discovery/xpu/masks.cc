// The driver skips an entry of its mask that is out of range, and throws at one that does not begin
// with a number. An empty mask, or "default", hides nothing.
#include <cstdlib>
#include <set>

#include "base/lists.h"
#include "base/text.h"
#include "discovery/xpu/gpus.h"
#include "discovery/xpu/selector.h"

namespace pjrt_bridge::internal {
namespace {

bool TilesAreDevices(const Host& host, const std::vector<IntelGpu>& gpus) {
  std::string hierarchy = host.RawVariable(kHierarchy).value_or("");
  if (hierarchy == "FLAT" || hierarchy == "COMBINED") return true;
  return hierarchy != "COMPOSITE" && !gpus.empty() && gpus[0].is_max;
}

std::vector<IntelDevice> Unmasked(const std::vector<IntelGpu>& gpus, bool by_tile) {
  std::vector<IntelDevice> devices;
  for (int card : Iota(gpus.size())) {
    for (int tile = 0; tile < (by_tile ? gpus[card].tiles : 1); ++tile) {
      devices.push_back({card, tile, StrCat(devices.size())});
    }
  }
  return devices;
}

// As std::stoul reads it, so that -1 is a number, and out of range.
std::optional<uint32_t> LeadingNumber(const std::string& text) {
  char* end = nullptr;
  uint32_t number = std::strtoul(text.c_str(), &end, 0);
  return end == text.c_str() ? std::nullopt : std::optional(number);
}

std::vector<IntelDevice> UnderMask(const std::string& mask, const std::vector<IntelGpu>& gpus,
                                   bool by_tile, std::string& why_short) {
  std::vector<IntelDevice> all = Unmasked(gpus, by_tile);
  std::vector<std::string> entries = Split(mask, ',');
  if (entries.back().empty()) entries.pop_back();
  std::map<int, std::set<std::string>> named;  // By device, in the driver's order.
  for (const std::string& entry : entries) {
    std::vector<std::string> parts = Split(entry, '.');
    bool names_tile = parts.size() > 1 && !parts[1].empty();
    std::optional<uint32_t> index = LeadingNumber(parts[0]);
    std::optional<uint32_t> tile = names_tile && !by_tile ? LeadingNumber(parts[1]) : 0;
    if (!index || !tile) {
      why_short = StrCat("the driver fails at ", Quoted(entry), ", which is not a number");
      return {};
    }
    if (*index >= all.size() || *tile >= uint32_t(gpus[all[*index].card].tiles)) {
      why_short = StrCat("the driver skips ", Quoted(entry), ", which names no device");
    } else if (names_tile && by_tile) {
      why_short = StrCat("the driver skips ", Quoted(entry), ", since card.tile counts only with ",
                         kHierarchy, "=COMPOSITE");
    } else {
      named[*index].insert(names_tile ? StrCat(*index, ".", *tile) : StrCat(*index));
    }
  }
  std::vector<IntelDevice> left;
  for (const auto& [index, names] : named) {
    int tile = NumberAfter(StrCat(index, "."), *names.begin()).value_or(all[index].tile);
    left.push_back({all[index].card, tile, Join(names)});
  }
  return left;
}

void DropIntegratedBesideCards(const std::vector<IntelGpu>& gpus,
                               std::vector<IntelDevice>& devices) {
  auto integrated = [&](const IntelDevice& device) { return gpus[device.card].is_integrated; };
  if (std::all_of(devices.begin(), devices.end(), integrated)) return;
  devices.erase(std::remove_if(devices.begin(), devices.end(), integrated), devices.end());
}

}  // namespace

VisibleIntelGpus ApplyIntelMasks(const Host& host, const std::vector<IntelGpu>& gpus) {
  bool by_tile = TilesAreDevices(host, gpus);
  VisibleIntelGpus visible;
  visible.devices = Unmasked(gpus, by_tile);
  size_t usable = visible.devices.size();
  std::vector<std::string> masks;
  std::string why_short;
  if (std::string mask = host.RawVariable(kZeMask).value_or("");
      !mask.empty() && mask != "default") {
    masks.push_back(Assignment(kZeMask, mask));
    visible.hidden_on_purpose = SplitList(mask) == std::vector<std::string>{"-1"};
    visible.devices = UnderMask(mask, gpus, by_tile, why_short);
  }
  if (std::optional<std::string> selector = host.RawVariable(kSyclSelector)) {
    masks.push_back(Assignment(kSyclSelector, *selector));
    std::vector<int> left = UnderSelector(*selector, visible.devices.size(), why_short);
    visible.selector_narrows = left.size() < visible.devices.size();
    visible.devices = Pick(visible.devices, left);
  }
  visible.masks = Join(masks, " with ");
  visible.problem = MaskProblem(usable, visible.devices.size(), visible.masks, why_short);
  for (int index : Iota(visible.devices.size())) visible.devices[index].in_sycl = index;
  DropIntegratedBesideCards(gpus, visible.devices);
  return visible;
}

}  // namespace pjrt_bridge::internal
