#include "base/text.h"
#include "bindings/bind.h"

namespace pjrt_bridge::python {
namespace {

std::shared_ptr<Client> Init(py::handle accelerator, py::handle devices, py::handle plugin,
                             py::handle options, bool distributed, py::handle store,
                             py::handle cache_dir) {
  InitOptions request;
  request.accelerator = FromText(accelerator, "accelerator");
  request.devices = DevicesText(devices);
  if (!plugin.is_none()) request.plugin = FromText(plugin, "plugin");
  if (!cache_dir.is_none()) request.cache_dir = FromText(cache_dir, "cache_dir");
  request.options = ToOptions(options);
  request.distributed = distributed;
  auto chosen = py::reinterpret_borrow<py::object>(store);
  if (distributed && store.is_none()) {
    chosen = py::module_::import("pjrt_bridge._exchanges.stores").attr("usual")();
  }
  if (!chosen.is_none()) request.store = AdaptStore(chosen);
  return InitializeFromPython(std::move(request));
}

std::string NameOf(py::handle device, const std::vector<Device>& devices) {
  if (!py::isinstance<Device>(device)) return FromText(device, "a device or its name");
  auto found = std::find(devices.begin(), devices.end(), device.cast<Device>());
  if (found == devices.end()) return py::repr(device);
  return StrCat(Unwrap(DeviceType()), ":", found - devices.begin());
}

void SetReplication(py::handle devices) {
  py::list entries = py::isinstance<py::str>(devices)
                         ? py::list(py::cast(SplitList(FromText(devices, "devices"))))
                         : py::list(py::reinterpret_borrow<py::object>(devices));
  std::vector<std::string> names;
  // In a launch the core refuses, and no client should be made for that.
  if (!entries.empty() && !Unwrap(CurrentPlacement()).launched()) {
    std::shared_ptr<Client> client = InitializeFromPython();
    for (py::handle entry : entries) names.push_back(NameOf(entry, client->devices()));
  }
  Check(WithoutGil([&] { return SetReplicationDevices(names); }));
}

void ShutDownAll() {
  WithoutGil(Shutdown);
  for (py::handle hook : py::module_::import("pjrt_bridge.native").attr("_on_shutdown")) hook();
}

}  // namespace

std::shared_ptr<Client> InitializeFromPython(InitOptions options) {
  std::vector<std::string> warnings;
  options.on_warning = [&warnings](const std::string& warning) { warnings.push_back(warning); };
  options.host = PythonHost();
  CallSite site = PythonCallSite();
  std::shared_ptr<Client> client = Unwrap(WithoutGil([&] { return Initialize(options, site); }));
  for (const std::string& warning : warnings) Warn(warning);
  return {std::shared_ptr<void>(new auto(client), DeleteWithoutGil()), client.get()};
}

void BindRuntime(py::module_& module) {
  module.def("init", Init, "accelerator"_a = "auto", "devices"_a = "auto", py::kw_only(),
             "plugin"_a = py::none(), "options"_a = py::none(), "distributed"_a = false,
             "store"_a = py::none(), "cache_dir"_a = py::none(),
             "The process's one client, made if there is none. Thread-safe and idempotent.");
  module.def("is_initialized", IsInitialized, "Whether this process has a client that it can use.");
  module.attr("_on_shutdown") = py::list();
  module.def("shutdown", ShutDownAll,
             "Releases the client and any idle template process. Safe to repeat.");
  module.def(
      "devices", [] { return InitializeFromPython()->devices(); },
      "This process's devices. Makes the client on first use.");
  module.def(
      "device",
      [] {
        InitializeFromPython();
        return Unwrap(WithoutGil([] { return CurrentDevice(); }));
      },
      "The calling replica's device. Makes the client on first use.");
  module.def("set_replication_devices", SetReplication, "devices"_a,
             "Outside a launch, replicates over some of the client's devices. [] clears them.");
}

}  // namespace pjrt_bridge::python
