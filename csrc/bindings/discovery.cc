#include "bindings/bind.h"

namespace pjrt_bridge::python {
namespace {

py::dict DiscoverAll() {
  Host host = PythonHost();
  py::dict found;
  for (const auto& [name, availability] : WithoutGil([&] { return Discover(host); })) {
    py::list chips;
    for (const Chip& chip : availability.chips) {
      chips.append(ValueClass("Chip")(ToText(chip.kind), ToText(chip.address)));
    }
    found[ToText(name)] = ValueClass("Availability")(
        availability.device_count, py::tuple(chips), ToText(availability.plugin),
        ToText(availability.problem), ToText(availability.hint));
  }
  return found;
}

}  // namespace

void BindDiscovery(py::module_& module) {
  module.def("discover", DiscoverAll,
             "What each accelerator offers on this host now. Uses no network and wakes no driver.");
  module.def(
      "resolve",
      [](py::handle accelerator, py::handle devices) {
        return ToPython(Unwrap(
            Resolve(FromText(accelerator, "accelerator"), DevicesText(devices), PythonHost())));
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
