#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "pjrt_bridge/client.h"
#include "pjrt_bridge/connector.h"
#include "pjrt_bridge/key_value_store.h"
#include "pjrt_bridge/replication.h"

// The process's one client. Every function is thread-safe.
namespace pjrt_bridge {

// A line of the program. The default is the line that constructs it.
struct CallSite {
  CallSite(const char* file = __builtin_FILE(), int line = __builtin_LINE())
      : file(file), line(line) {}

  std::string file;
  int line;
};

struct InitOptions {
  // As for Resolve(). In a worker, "auto" means the worker's share. If detected hardware has no
  // plugin installed, the client uses the CPU, with a warning.
  std::string accelerator = "auto";
  std::string devices = "auto";
  std::string plugin;  // A file to load in place of the accelerator's usual plugin.
  Options options;
  // Forms one client with the job's other processes, through `store` or else the launch's own.
  bool distributed = false;
  std::shared_ptr<KeyValueStore> store;
  // The variables to read, and where to look for plugins. By default, Host::Current().
  std::optional<Host> host;
  // By default, warnings go to standard error.
  std::function<void(const std::string&)> on_warning;
  // Keeps compiled programs between processes. By default PJRT_BRIDGE_CACHE_DIR, or else nowhere.
  // A directory that other users can write to is PermissionDenied.
  std::string cache_dir = "";
};

// Returns the process's client, making it if there is none. A request that contradicts the live
// client is FailedPrecondition and names the `site` that made it; what a request leaves at its
// default agrees with anything. A failure leaves the process free to try again.
// A child forked after a plugin was loaded gets FailedPrecondition.
PJRT_BRIDGE_API StatusOr<std::shared_ptr<Client>> Initialize(const InitOptions& options = {},
                                                             const CallSite& site = {});

// False in a forked child, which cannot use the client that it inherited.
PJRT_BRIDGE_API bool IsInitialized();

// Releases the client and clears the replication devices. Objects that callers still hold stay
// valid. Safe to repeat; does nothing in a child forked after a plugin was loaded.
PJRT_BRIDGE_API void Shutdown();

// This process's devices, and the calling replica's. Both initialise on first use.
PJRT_BRIDGE_API StatusOr<std::vector<Device>> Devices(const CallSite& site = {});
PJRT_BRIDGE_API StatusOr<Device> CurrentDevice(const CallSite& site = {});

// Outside a launch, replicates over some of the client's devices: "CPU:1" is Devices()[1].
// An empty list clears them. In a launch they are the job's, and this is FailedPrecondition.
PJRT_BRIDGE_API Status SetReplicationDevices(const std::vector<std::string>& names,
                                             const CallSite& site = {});

}  // namespace pjrt_bridge
