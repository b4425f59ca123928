#pragma once

#include <atomic>
#include <mutex>

#include "pjrt/api.h"
#include "pjrt/compile_cache.h"
#include "pjrt/compiler_faults.h"
#include "pjrt/protos.h"
#include "pjrt_bridge/client.h"
#include "pjrt_bridge/compiler_traits.h"
#include "pjrt_bridge/key_value_store.h"

// What the public handles share. Destructors go through PJRT_CALL, so in a forked child they leave
// the plugin alone.
namespace pjrt_bridge::internal {

struct DeviceState {
  const ClientState* client;
  PJRT_Device* raw;
  int id;
  int process_index;
  bool addressable;
  std::string kind;
  Options attributes;
};

// A Device points at one of `devices` and owns the whole ClientState.
struct ClientState {
  ~ClientState();
  const PJRT_Api* api() const { return plugin->api(); }

  const Plugin* plugin = nullptr;
  PJRT_Client* raw = nullptr;
  std::shared_ptr<KeyValueStore> store;
  CompilerTraits compiler;
  std::string platform;
  std::string platform_version;
  std::vector<DeviceState> devices;
  std::optional<CompileCache> cache;

  mutable std::mutex faults_mutex;
  mutable std::optional<CompilerFaults> faults;  // Found at the first compile.
};

// Shared by a Buffer and its views.
struct BufferState {
  static constexpr int kUsedUp = -1;
  // A run means to donate it, and is still checking its other arguments.
  static constexpr int kOffered = -2;

  BufferState(PJRT_Buffer* raw, Device device) : raw(raw), device(std::move(device)) {}
  ~BufferState();
  const PJRT_Api* api() const { return device.state().client->api(); }

  PJRT_Buffer* const raw;
  const Device device;
  // The number of its views and of the copies and runs under way, or else kUsedUp or kOffered.
  std::atomic<int> readers{0};
};

// `what` begins the sentence, as in "Argument 2".
Status UsedUpError(const std::string& what);

struct ExecutableState {
  ~ExecutableState();

  std::shared_ptr<const ClientState> client;
  PJRT_LoadedExecutable* raw = nullptr;
  std::vector<Device> devices;
  // The plugin takes arguments in its own order of replicas. These are their places in `devices`.
  std::vector<int> plugin_order;
  std::optional<Signature> signature;  // Nothing if the plugin does not reveal it.
  std::vector<int64_t> donated;        // The parameters that a run uses up, in ascending order.
  size_t output_count = 0;
};

// `store` may be null.
StatusOr<std::shared_ptr<const ClientState>> CreateClient(const Plugin& plugin,
                                                          const Options& options,
                                                          std::shared_ptr<KeyValueStore> store,
                                                          CompilerTraits compiler,
                                                          std::optional<CompileCache> cache);

// Every device of the client, or only this process's, in the plugin's order.
std::vector<Device> DevicesOf(const std::shared_ptr<const ClientState>& client,
                              bool only_addressable);

// Points the callbacks in `args` at `store`, which must outlive the client.
void AttachStore(KeyValueStore& store, PJRT_Client_Create_Args& args);

StatusOr<Executable> CompileProgram(const std::shared_ptr<const ClientState>& client,
                                    std::string_view program, const std::vector<Device>& devices,
                                    const CompileOptions& options);

}  // namespace pjrt_bridge::internal
