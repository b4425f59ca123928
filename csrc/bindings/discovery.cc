#include "bindings/bind.h"
#include "discovery/outside.h"
#include "discovery/request.h"

namespace pjrt_bridge::python {
namespace {

py::object ToValue(const Availability& availability) {
  py::list chips;
  for (const Chip& chip : availability.chips) {
    chips.append(ValueClass("Chip")(ToText(chip.kind), ToText(chip.address)));
  }
  return ValueClass("Availability")(availability.device_count, py::tuple(chips),
                                    ToText(availability.plugin), ToText(availability.problem),
                                    ToText(availability.hint));
}

py::dict DiscoverKnown() {
  Host host = PythonHost();
  py::dict found;
  for (const auto& [name, availability] : WithoutGil([&] { return Discover(host); })) {
    found[ToText(name)] = ToValue(availability);
  }
  return found;
}

py::object DiscoverNamed(const std::string& name) {
  Host host = PythonHost();
  return ToValue(
      WithoutGil([&] { return internal::DiscoverOne(name, host, AcceleratorRegistry::Global()); }));
}

py::object ProfileOf(const std::string& name) {
  Host host = PythonHost();
  AcceleratorProfile profile =
      Unwrap(AcceleratorRegistry::Global().Find(name, host))->Profile(host);
  py::dict facts;
  for (const auto& [label, text] : profile.facts) facts[ToText(label)] = ToText(text);
  py::object conflict = py::none();
  if (!profile.conflict.ok())
    conflict = py::make_tuple(profile.conflict.message(), profile.conflict.hint());
  return ValueClass("AcceleratorProfile")(profile.variables, facts, conflict, profile.device_labels,
                                          profile.torch_device, profile.torch_backend,
                                          profile.torch_runtime, profile.jax_platform);
}

}  // namespace

void WarnOfDetection(const std::string& accelerator, const std::string& devices) {
  if (auto warning = internal::DetectionWarning(accelerator, devices, PythonHost())) Warn(*warning);
}

void BindDiscovery(py::module_& module) {
  OfferInstalledAccelerators();
  module.def("_outside_names", [] {
    return Unwrap(internal::OutsideNames(PythonHost(), AcceleratorRegistry::Global()));
  });
  module.def("_discover_one", DiscoverNamed, "accelerator"_a);
  module.def(
      "_is_only_by_name",
      [](const std::string& name) {
        return internal::DiscoverOne(name, PythonHost(), AcceleratorRegistry::Global())
            .only_by_name;
      },
      "accelerator"_a);
  module.def("_profile", ProfileOf, "accelerator"_a);
  module.def("discover", DiscoverKnown,
             "What each accelerator offers on this host now. Uses no network and wakes no driver.");
  module.def(
      "resolve",
      [](py::handle accelerator, py::handle devices) {
        std::string name = FromText(accelerator, "accelerator"), text = DevicesText(devices);
        Selection selection = Unwrap(Resolve(name, text, PythonHost()));
        WarnOfDetection(name, text);
        return ToPython(selection);
      },
      "accelerator"_a = "auto", "devices"_a = "auto",
      "The devices and processes that a request comes to. Raises if this host cannot serve it.");

  // For the launcher, which registers them again in each worker.
  py::dict registered;
  module.attr("_registered_accelerators") = registered;
  module.def(
      "register_accelerator",
      [registered = registered.release()](py::handle accelerator) {
        std::shared_ptr<const Accelerator> adapted = AdaptAccelerator(accelerator);
        Check(RegisterAccelerator(adapted));
        registered[ToText(adapted->name())] = accelerator;
      },
      "accelerator"_a, "Adds hardware, for this process and the workers that it launches.");
}

}  // namespace pjrt_bridge::python
