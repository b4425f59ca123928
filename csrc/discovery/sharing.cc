#include "discovery/sharing.h"

#include <unistd.h>

#include <set>

#include "base/text.h"
#include "discovery/built_in.h"
#include "discovery/request.h"

namespace pjrt_bridge::internal {
namespace {

constexpr size_t kLongestIdentity = 59;

StatusOr<const Accelerator*> Chosen(const std::string& accelerator, const Host& host) {
  const AcceleratorRegistry& registry = AcceleratorRegistry::Global();
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Request request, ParseRequest(accelerator, "auto", registry, &host));
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Choice choice, Choose(request, host, registry));
  return choice.accelerator;
}

// FNV-1a, since std::hash may differ between two installations on one host.
std::string Digest(const std::string& text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (unsigned char byte : text) hash = (hash ^ byte) * 0x100000001b3;
  return StrCat(hash);
}

}  // namespace

StatusOr<std::vector<std::string>> DeviceIdentities(const std::string& accelerator,
                                                    const Host& host) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(const Accelerator* chosen, Chosen(accelerator, host));
  std::vector<std::string> identities;
  if (chosen->has_virtual_devices()) return identities;
  PJRT_BRIDGE_ASSIGN_OR_RETURN(DeviceMap map, chosen->MapDevices(host));
  std::string root = host.described() ? "@" + Digest(host.Locate("/")) : "";
  for (const DeviceMap::Entry& device : map.visible) {
    std::string identity = StrCat(CanonicalName(chosen->name()), ":", device.name, root);
    identities.push_back(identity.size() > kLongestIdentity ? Digest(identity) : identity);
  }
  return identities;
}

StatusOr<std::vector<std::vector<int>>> DeviceUsers(const std::string& accelerator,
                                                    const Host& host) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(const Accelerator* chosen, Chosen(accelerator, host));
  std::vector<std::vector<int>> users;
  if (chosen->has_virtual_devices()) return users;
  PJRT_BRIDGE_ASSIGN_OR_RETURN(DeviceMap map, chosen->MapDevices(host));
  users = chosen->DeviceUsers(host, map.visible.size());
  users.resize(map.visible.size());
  for (std::vector<int>& pids : users) {
    std::set<int> others;
    for (int pid : pids) {
      // Drivers give the host's pids, even inside a container.
      if (pid != getpid()) others.insert(host.Exists(StrCat("/proc/", pid)) ? pid : 0);
    }
    pids.assign(others.begin(), others.end());
  }
  return users;
}

StatusOr<std::optional<std::vector<std::vector<int>>>> DeviceGroups(const std::string& accelerator,
                                                                    const Host& host, int size) {
  PJRT_BRIDGE_RETURN_IF_ERROR(ParseDeviceCount("the number of devices", StrCat(size)).status());
  PJRT_BRIDGE_ASSIGN_OR_RETURN(const Accelerator* chosen, Chosen(accelerator, host));
  return chosen->DeviceGroups(host, size);
}

StatusOr<int> FewestDevices(const std::string& accelerator, const Host& host) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(const Accelerator* chosen, Chosen(accelerator, host));
  return chosen->DevicesPerProcess(host);
}

}  // namespace pjrt_bridge::internal
