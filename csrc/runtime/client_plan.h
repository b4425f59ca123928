#pragma once

#include "discovery/request.h"
#include "job/exchange/client_store.h"
#include "pjrt_bridge/runtime.h"

// Deciding what client to make, which touches no plugin and takes no lock, and then making it.
namespace pjrt_bridge::internal {

struct OwnDevices {
  std::vector<int> indices;
  EnvironmentChanges environment;  // That a task of another launcher needs to reach them.
  std::vector<std::string> warnings = {};
};

// In a launch, "auto" is this process's share.
StatusOr<OwnDevices> SelectOwnDevices(Request request, const Choice& choice,
                                      const Placement& placement, const Host& host);

struct ClientPlan {
  Host host;
  const Accelerator* accelerator = nullptr;
  ClientRequest request = {};
  ClientSetup setup = {};
  // Whether fewer or other devices than `request.devices` would be wrong, not merely surprising.
  bool exact = false;
  int available = 0;    // The number of devices that "all" means.
  bool counted = true;  // False if that number is no forecast, so that the plugin may differ.
  std::shared_ptr<ClientStore> store = nullptr;
  std::string cache_dir = "";  // Canonical, or empty for no cache.
  std::string detection_warning = "";
  std::vector<std::string> warnings = {};
};

// The canonical form of a cache directory as it was typed. Empty if that is blank.
std::string CacheDirectory(const std::string& typed);

StatusOr<ClientPlan> PlanClient(const InitOptions& options, const Request& request);

// May add to the plan's warnings.
StatusOr<std::shared_ptr<Client>> OpenClient(ClientPlan& plan);

}  // namespace pjrt_bridge::internal
