#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "pjrt_bridge/compiler_traits.h"
#include "pjrt_bridge/host.h"
#include "pjrt_bridge/options.h"
#include "pjrt_bridge/status.h"

namespace pjrt_bridge {

struct Chip {
  std::string kind;
  std::string address;
};

// What one accelerator offers on a host.
struct Availability {
  int device_count = 0;     // Usable now, after masks.
  std::vector<Chip> chips;  // Present, whether usable or not.
  std::optional<std::string> plugin;
  std::optional<std::string> problem;
  std::optional<std::string> hint;
  // The user hid every device on purpose, as with an empty mask, so "auto" passes over it quietly.
  bool hidden_by_choice = false;
  // The hardware is not there for training, so "auto" passes over it quietly even if it is usable.
  bool only_by_name = false;
  // Only the plugin can count the devices, so any number may be asked for.
  bool count_is_assumed = false;

  // Takes `problem` and `hint` from an error, unless there is a problem already.
  void Report(const Status& status) {
    if (status.ok() || problem) return;
    problem = status.message();
    if (!status.hint().empty()) hint = status.hint();
  }
};

// The devices that a request comes to on one host, and the processes that they make.
struct Selection {
  std::string accelerator;
  std::vector<int> devices;  // Indices among the visible devices.
  int process_count = 1;
  int devices_per_process = 1;

  // The part of `devices` that one of this host's processes owns.
  std::vector<int> Share(int local_process_index) const {
    auto first = devices.begin() + local_process_index * devices_per_process;
    return {first, first + devices_per_process};
  }
};

// Where an accelerator's plugin may be, after PJRT_BRIDGE_<NAME>_PLUGIN.
struct PluginSearch {
  std::vector<std::string> variables;  // Further variables that name the file.
  std::vector<std::string> paths;      // Absolute, or relative to the host's plugin roots.
  std::string install_command;
  std::string advice = "";  // Why that command and not another.
};

// What an accelerator needs of the processes that a launch starts on one host.
struct WorkerLayout {
  struct Worker {
    EnvironmentChanges environment;
    std::vector<int> devices;  // Its share, numbered as it will see them.
  };
  EnvironmentChanges import_environment;  // Read by libraries as they are imported.
  EnvironmentChanges shared_environment;
  std::vector<Worker> workers;
  // Hardware that is wired across hosts lists them, in order. Empty otherwise.
  std::vector<std::string> hosts;
  int host_index = 0;
  std::vector<std::string> warnings;
  // A job may join several equal sets of wired hosts. Then `first_host` is the first of set 0.
  int slice_count = 1;
  int slice_index = 0;
  std::string first_host = "";
};

struct ClientRequest {
  std::vector<int> devices;
  std::string plugin;
  Options options;  // The caller's own, which override the accelerator's.
  // This process's place among those that form the client.
  int process_index = 0;
  int process_count = 1;
};

struct ClientSetup {
  Options options;
  EnvironmentChanges environment;      // In force while the client is being made.
  std::vector<std::string> libraries;  // Loaded before the plugin; a failure is ignored.
  CompilerTraits compiler = {};
};

// What the doctor and the frameworks need to know of an accelerator on a host.
struct AcceleratorProfile {
  std::vector<std::string> variables;  // Those that select devices. They are safe to publish.
  std::map<std::string, std::string> facts;
  Status conflict;  // An installation that is wrong even if the plugin computes.
  // For each visible device, a label by which the user can find it in the vendor's tools. Empty if
  // the device's index serves.
  std::vector<std::string> device_labels;
  // torch's device type and process-group backend. Empty if torch cannot compute on it.
  std::string torch_device;
  std::string torch_backend;
  std::string torch_runtime;  // The attribute of torch.version that a build for it sets, if any.
  std::string jax_platform;   // JAX's name for it. Empty if that is not known.
};

// How an accelerator behaves under a launcher that starts several tasks on a host.
struct TaskTraits {
  // Whether schedulers bind these devices to tasks, and several processes can use one.
  bool is_gpu = false;
  // What goes wrong if a task cannot see the other tasks' devices, and what to do. May be empty.
  std::string if_isolated;
  // For a task that sees only its own share: what else its frameworks need in order to find it.
  EnvironmentChanges own_environment = {};
};

// Which hardware an accelerator's device indices stand for.
struct DeviceMap {
  struct Entry {
    std::string name;     // The same in every process of the host, whatever its masks.
    std::string address;  // On the PCI bus. Empty if that is not known.
  };
  std::vector<Entry> visible;   // By device index.
  std::vector<Entry> unmasked;  // Those that some mask could leave to this process, in order.
  std::string advice = "";      // If a setting would make the addresses known, which.
};

// One kind of hardware. Only name() and Probe() must be overridden. Methods may be called from
// several threads at once, and must not wake a driver. While a client is being made some run under
// the runtime's lock, so none may call a function of runtime.h.
class PJRT_BRIDGE_API Accelerator {
 public:
  virtual ~Accelerator();

  // Letters, digits and underscores, beginning with a letter.
  virtual std::string name() const = 0;
  // Counts the hardware. `plugin` is filled in by the caller.
  virtual StatusOr<Availability> Probe(const Host& host) const = 0;
  virtual StatusOr<PluginSearch> plugin() const;
  // For a plugin that depends on the host. By default, plugin().
  virtual StatusOr<PluginSearch> PluginOn(const Host& host) const;
  // Why the plugin that was found is not expected to work here. For reports; it refuses nothing.
  virtual Status CheckPlugin(const Host& host, const std::string& plugin) const;
  virtual AcceleratorProfile Profile(const Host& host) const;

  // Whether the plugin makes as many devices as it is asked for.
  virtual bool has_virtual_devices() const;
  // How many devices "auto" means. By default, all.
  virtual StatusOr<int> AutoDeviceCount(const Host& host, const Availability& availability) const;
  // How many devices a process owns unless the caller says otherwise. By default, 1.
  virtual int DevicesPerProcess(const Host& host) const;
  // Refuses a selection that the hardware cannot form.
  virtual Status CheckSelection(const Host& host, const Selection& selection) const;

  // By default, the probe's chips if there is one for each device, and otherwise the bare indices.
  virtual StatusOr<DeviceMap> MapDevices(const Host& host) const;
  // The pids that are computing on each of the `device_count` visible devices. By default, the
  // holders of its ExclusiveNodes().
  virtual std::vector<std::vector<int>> DeviceUsers(const Host& host, int device_count) const;
  // The sets of `size` devices that suit a launch. By default nothing, which means that any does.
  virtual std::optional<std::vector<std::vector<int>>> DeviceGroups(const Host& host,
                                                                    int size) const;

  virtual StatusOr<WorkerLayout> LayOutWorkers(const Host& host, const Selection& selection) const;
  virtual TaskTraits UnderTasks(const Host& host) const;
  // Called before this process uses `devices` under the variables of `wanted`, in place of those of
  // `now`. Refuses if its driver is awake already, and took other devices.
  virtual Status CheckDriverAgrees(const Host& now, const Host& wanted,
                                   const std::vector<int>& devices) const;
  virtual StatusOr<ClientSetup> SetUpClient(const Host& host, const ClientRequest& request) const;
  // Adds a likely cause to the plugin's failure to make a client.
  virtual Status ExplainClientFailure(const Status& failure) const;

  // Shell patterns for the files that an awake driver has open, such as "/dev/npu*".
  virtual std::vector<std::string> DriverNodes() const;
  // Whether an open descriptor on `path` means that the driver is awake. By default, whether it
  // matches DriverNodes().
  virtual bool IsDriverNode(const std::string& path) const;
  // The nodes behind `devices` that one process at a time may hold. By default, none.
  virtual std::vector<std::string> ExclusiveNodes(const Host& host,
                                                  const std::vector<int>& devices) const;
  // Python modules whose import does harm where this hardware is present.
  virtual std::vector<std::string> UnsafeImports(const Host& host) const;
};

// Accelerators by name: cpu, cuda, tpu, rocm and xpu, then those registered, then those that
// installed packages or PJRT_NAMES_AND_LIBRARY_PATHS offer. Lock-free, so it can be used from any
// thread and after any fork.
class PJRT_BRIDGE_API AcceleratorRegistry {
 public:
  AcceleratorRegistry();
  ~AcceleratorRegistry();

  // The process's registry, which is never destroyed.
  static AcceleratorRegistry& Global();

  // Replaces an earlier accelerator of the same name. Returns InvalidArgument for a malformed name,
  // and for cpu, cuda, tpu, gpu and auto.
  Status Register(std::shared_ptr<const Accelerator> accelerator);
  // Ignores letter case and surrounding space. "gpu" is whichever of cuda, rocm and xpu the host
  // has. The result lives as long as the registry.
  StatusOr<const Accelerator*> Find(const std::string& name) const;
  StatusOr<const Accelerator*> Find(const std::string& name, const Host& host) const;
  // The built-in and registered ones. Others are looked for only when they are named.
  std::vector<std::string> Names() const;
  // The first of tpu, cuda, rocm and xpu that has a usable device, else cpu. Skips one that is
  // `only_by_name`, or that a registered accelerator or a listed plugin has replaced. `passed_over`
  // gets a sentence for each earlier one that is present but unusable.
  StatusOr<const Accelerator*> Detect(const Host& host,
                                      std::vector<std::string>* passed_over = nullptr) const;

 private:
  enum class Origin { kBuiltIn, kRegistered, kInstalled, kListed };
  struct Entry;
  const Entry* Push(std::string name, Origin origin,
                    std::shared_ptr<const Accelerator> accelerator) const;
  const Entry* Newest(const std::string& name, std::initializer_list<Origin> origins) const;
  StatusOr<const Accelerator*> LookUp(const std::string& name, const Host& host) const;
  const Accelerator* GpuOf(const Host& host) const;

  mutable std::atomic<const Entry*> newest_{nullptr};
};

PJRT_BRIDGE_API Status RegisterAccelerator(std::shared_ptr<const Accelerator> accelerator);

// Probes the built-in and registered accelerators. Caches nothing, uses no network and wakes no
// driver.
PJRT_BRIDGE_API std::map<std::string, Availability> Discover(
    const Host& host = Host::Current(),
    const AcceleratorRegistry& registry = AcceleratorRegistry::Global());

}  // namespace pjrt_bridge
