// Private functions for the launcher, the integrations and the command line.
#include "bindings/bind.h"
#include "discovery/holders.h"
#include "discovery/sharing.h"
#include "job/rendezvous.h"
#include "runtime/launcher_support.h"

namespace pjrt_bridge::python {
namespace {

py::dict ToDict(const EnvironmentChanges& changes) {
  py::dict variables;
  for (const auto& [name, value] : changes) variables[ToText(name)] = ToText(value);
  return variables;
}

std::optional<std::string> CountText(py::handle count) {
  return count.is_none() ? std::nullopt
                         : std::optional(FromText(py::str(count).attr("strip")(), "a count"));
}

py::object PlanToPython(const internal::LaunchPlan& plan) {
  py::list workers, warnings;
  for (const EnvironmentChanges& changes : plan.worker_environments)
    workers.append(ToDict(changes));
  for (const std::string& warning : plan.warnings) warnings.append(ToText(warning));
  return ValueClass("LaunchPlan")(python::ToPython(plan.selection), plan.joins,
                                  plan.first_process_index, plan.host_index, plan.host_count,
                                  ToDict(plan.import_environment), ToDict(plan.shared_environment),
                                  workers, plan.unsafe_imports, warnings, plan.worker_cpus);
}

py::object PlanLaunch(const std::string& kind, py::handle accelerator, py::handle devices,
                      py::handle nprocs, py::handle devices_per_process, py::handle env,
                      py::handle numa_binding, bool is_provisional) {
  std::optional<std::string> mode;
  if (!numa_binding.is_none()) mode = FromText(numa_binding, "numa_binding");
  internal::LaunchRequest request{kind,
                                  FromText(accelerator, "accelerator"),
                                  DevicesText(devices),
                                  CountText(nprocs),
                                  CountText(devices_per_process),
                                  mode,
                                  is_provisional};
  Host host = PythonHost().With(ToEnvironmentChanges(env));
  Placement outer = Unwrap(CurrentPlacement());
  return PlanToPython(
      Unwrap(WithoutGil([&] { return internal::PrepareLaunch(request, outer, host); })));
}

// Binds one of discovery/sharing.h's questions, for a launch with the extra variables `env`.
template <typename Answer, typename... More>
auto AboutDevices(StatusOr<Answer> (*ask)(const std::string&, const Host&, More...)) {
  return [ask](py::handle accelerator, py::handle env, More... more) {
    std::string name = FromText(accelerator, "accelerator");
    Host host = PythonHost().With(ToEnvironmentChanges(env));
    return Unwrap(WithoutGil([&] { return ask(name, host, more...); }));
  };
}

py::list Holders(const std::string& name) {
  py::list holders;
  const Accelerator* accelerator = Unwrap(AcceleratorRegistry::Global().Find(name));
  for (const internal::Holder& holder : internal::FindHolders(Host::Current(), *accelerator)) {
    holders.append(py::make_tuple(holder.pid, ToText(holder.command), ToText(holder.node)));
  }
  return holders;
}

internal::ProcessShare OwnShare() {
  WarnOfDetection();
  internal::ProcessShare share = Unwrap(internal::OwnShare(Host::Current()));
  for (const std::string& warning : share.warnings) Warn(warning);
  return share;
}

}  // namespace

void BindLauncher(py::module_& module) {
  module.def("_plan_launch", PlanLaunch, "kind"_a, "accelerator"_a, "devices"_a, "nprocs"_a,
             "devices_per_process"_a, "env"_a, "numa_binding"_a = py::none(),
             "is_provisional"_a = false);
  module.def(
      "_resolve_with",
      [](py::handle accelerator, py::handle devices, py::handle env) {
        return ToPython(Unwrap(Resolve(FromText(accelerator, "accelerator"), DevicesText(devices),
                                       PythonHost().With(ToEnvironmentChanges(env)))));
      },
      "accelerator"_a, "devices"_a, "env"_a);
  module.def("_device_identities", AboutDevices(internal::DeviceIdentities), "accelerator"_a,
             "env"_a);
  module.def("_device_users", AboutDevices(internal::DeviceUsers), "accelerator"_a, "env"_a);
  module.def("_device_groups", AboutDevices(internal::DeviceGroups), "accelerator"_a, "env"_a,
             "count"_a);
  module.def("_fewest_devices", AboutDevices(internal::FewestDevices), "accelerator"_a, "env"_a);
  module.def(
      "_accelerator_name",
      [](py::handle text) {
        return Unwrap(AcceleratorRegistry::Global().Find(FromText(text, "accelerator")))->name();
      },
      "text"_a);
  module.def("_holders", Holders, "accelerator"_a);
  module.def("_open_driver", [] { return ToText(internal::OpenDriver(Host::Current())); });
  module.def("_enter_worker", [] { Check(internal::EnterWorker()); });
  module.def("_bind_replica", [](int index) { Check(BindThreadToReplica(index)); }, "index"_a);
  module.def(
      "_set_devices_per_process", [](int count) { Check(internal::SetDevicesPerProcess(count)); },
      "count"_a);
  module.def("_own_device", [] {
    internal::ProcessShare share = OwnShare();
    return std::pair(share.accelerator, share.current);
  });
  module.def("_own_devices", [] {
    internal::ProcessShare share = OwnShare();
    return py::make_tuple(share.accelerator, share.devices, ToDict(share.environment));
  });
  module.def("_plan_in_place", [] {
    Host host = PythonHost();
    Placement outer = Unwrap(CurrentPlacement());
    return PlanToPython(Unwrap(WithoutGil(
        [&] { return internal::PlanInPlace(outer, host, AcceleratorRegistry::Global()); })));
  });
  module.def("_unsafe_imports", [] {
    Host host = PythonHost();
    return WithoutGil([&] { return internal::UnsafeImports(host, AcceleratorRegistry::Global()); });
  });
  module.def("_joins", [] { return !internal::OwnsHost(Unwrap(CurrentPlacement())); });
  module.def("_hosts_are_guessed", [] {
    return internal::HostsAreGuessed(Unwrap(CurrentPlacement()), Host::Current({}));
  });
  module.def("_loopback", internal::Loopback);
  module.def("_rendezvous",
             [] { return ToDict(Unwrap(internal::CurrentRendezvous(Host::Current()))); });
  module.def(
      "_adopt_ordinal", [](int ordinal) { Check(internal::AdoptOrdinal(ordinal)); }, "ordinal"_a);
  module.def(
      "_cede_devices",
      [](const std::string& owner, const std::string& hint) {
        Check(internal::CedeDevices(owner, hint));
      },
      "owner"_a, "hint"_a);
}

}  // namespace pjrt_bridge::python
