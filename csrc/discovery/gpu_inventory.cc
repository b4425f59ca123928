#include "discovery/gpu_inventory.h"

#include "base/text.h"

namespace pjrt_bridge::internal {

Status NodeProblem(const Host& host, const std::string& node, const std::string& if_absent,
                   const std::string& if_forbidden) {
  if (!host.Exists(node)) {
    return NotFoundError(StrCat("The device node ", node, " does not exist."), if_absent);
  }
  if (host.MayOpen(node)) return OkStatus();
  return NotFoundError(StrCat("This process has no permission to open ", node, "."), if_forbidden);
}

std::vector<Chip> ChipsOnBus(const Host& host, const std::string& vendor,
                             const std::vector<std::string>& classes, const std::string& kind) {
  std::vector<Chip> chips;
  for (const std::string& address : host.List("/sys/bus/pci/devices")) {
    std::string directory = "/sys/bus/pci/devices/" + address;
    if (host.Read(directory + "/vendor") != vendor) continue;
    std::string own_class = host.Read(directory + "/class");
    auto matches = [&](const std::string& prefix) { return StartsWith(own_class, prefix); };
    if (std::any_of(classes.begin(), classes.end(), matches)) chips.push_back({kind, address});
  }
  return chips;
}

Status WithoutDriver(size_t count, const std::string& kind, const std::string& hint) {
  if (count == 0) return NotFoundError(StrCat("This host has no ", kind, "."));
  return NotFoundError(StrCat("This host has ", Counted(count, kind), " but no driver is loaded."),
                       hint);
}

Status MaskProblem(size_t usable, size_t left, const std::string& masks,
                   const std::string& why_short, const std::string& hint) {
  if (usable == 0 || (left >= usable && why_short.empty())) return OkStatus();
  return NotFoundError(StrCat("Of ", Counted(usable, "GPU"), ", ", masks, " leaves ", left,
                              why_short.empty() ? "" : ": ", why_short, "."),
                       hint);
}

}  // namespace pjrt_bridge::internal
