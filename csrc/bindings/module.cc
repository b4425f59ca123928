#include "base/text.h"
#include "bindings/bind.h"
#include "pjrt_bridge/version.h"

namespace pjrt_bridge::python {
namespace {

// Public classes that are written in Python. They load on first use, which keeps the import fast.
constexpr std::pair<const char*, const char*> kPythonClasses[] = {
    {"Availability", "_values"},
    {"Chip", "_values"},
    {"Placement", "_values"},
    {"Selection", "_values"},
    {"Accelerator", "_extension"},
    {"KeyValueStore", "_extension"},
    {"StatusCode", "_errors"},
    {"Error", "_errors"},
    {"InvalidArgumentError", "_errors"},
    {"NotFoundError", "_errors"},
    {"FailedPreconditionError", "_errors"},
    {"UnavailableError", "_errors"},
    {"DeadlineExceededError", "_errors"},
    {"WorkerError", "_errors"}};

py::object PythonClass(const std::string& name) {
  for (auto [known, home] : kPythonClasses) {
    if (name == known) return py::module_::import(StrCat("pjrt_bridge.", home).c_str()).attr(known);
  }
  throw py::attribute_error(StrCat("module 'pjrt_bridge.native' has no attribute '", name, "'"));
}

py::list PublicNames(const py::module_& module) {
  py::list names;
  for (auto entry : py::dict(module.attr("__dict__"))) {
    if (!StartsWith(entry.first.cast<std::string>(), "_")) names.append(entry.first);
  }
  for (auto entry : kPythonClasses) names.append(entry.first);
  return names;
}

}  // namespace

PYBIND11_MODULE(native, module) {
  if (std::string_view(Version()) != PJRT_BRIDGE_VERSION) {
    throw py::import_error(
        StrCat("pjrt_bridge ", PJRT_BRIDGE_VERSION, " found core library ", Version(),
               " in this process. Build the program and the package from one version."));
  }
  module.doc() = "The compiled part of pjrt_bridge: everything but the launcher.";
  module.attr("__version__") = PJRT_BRIDGE_VERSION;
  BindDiscovery(module);
  BindReplication(module);
  BindExchange(module);
  BindClient(module);
  BindRuntime(module);
  BindLauncher(module);
  BindLinux(module);
  BindFileStamps(module);
  BindProcessImage(module);
  BindSignalRelay(module);
  BindWorkerExit(module);
  BindAudit(module);
  module.attr("__all__") = PublicNames(module);
  module.def("__getattr__", PythonClass, "name"_a);
}

}  // namespace pjrt_bridge::python
