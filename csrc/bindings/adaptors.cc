// The core often runs without the GIL, and a plugin calls a store from its own threads, so every
// call here takes it. That is safe because no binding keeps the GIL while it waits for the
// runtime's lock or a plugin.
#include <atomic>

#include "base/text.h"
#include "bindings/bind.h"
#include "discovery/built_in.h"
#include "discovery/outside.h"

namespace pjrt_bridge::python {
namespace {

// Once the interpreter is ending, a thread that asks for the GIL is killed.
std::atomic<bool> interpreter_ending{false};

// Called with the GIL, before any other thread may call Python.
void WatchForExit() {
  static bool watching = false;
  if (std::exchange(watching, true)) return;
  py::module_::import("atexit").attr("register")(
      py::cpp_function([] { interpreter_ending = true; }));
}

// Gives what `call()` returns under the GIL, or Python's exception as a Status. `where()` names the
// code of the user's that ran, and is empty for our own.
template <typename Result, typename Where, typename Call>
Result CallPython(Where where, Call call) {
  if (interpreter_ending || !Py_IsInitialized()) {
    return Status(StatusCode::kCancelled, "The interpreter is exiting.");
  }
  py::gil_scoped_acquire gil;
  try {
    return call();
  } catch (py::error_already_set& error) {
    std::string culprit = where().empty() ? "Looking for accelerators" : where();
    if (error.matches(PyExc_KeyboardInterrupt)) {
      PyErr_SetInterrupt();  // So that Python raises it again.
      return Status(StatusCode::kCancelled, StrCat(culprit, " was interrupted."));
    }
    if (!error.matches(py::module_::import("pjrt_bridge._errors").attr("Error"))) {
      return Status(StatusCode::kUnknown, StrCat(culprit, " raised ", error.what()));
    }
    py::object value = error.value();
    return Status(
        StatusCode(value.attr("code").cast<int>()),
        StrCat(where(), where().empty() ? "" : ": ", FromText(value.attr("message"), "a message")),
        FromText(value.attr("hint"), "a hint"));
  } catch (const py::builtin_exception&) {
    return InvalidArgumentError(StrCat(where(), " returned a value of the wrong type."));
  }
}

// A Python object that C++ may call and release from any thread.
class Callee {
 public:
  Callee(py::handle object, const char* base_class) : object_(object) {
    if (!py::isinstance(object, py::module_::import("pjrt_bridge._extension").attr(base_class))) {
      Raise(InvalidArgumentError(StrCat("Expected an instance of a subclass of pjrt_bridge.",
                                        base_class, ", not a ", Py_TYPE(object.ptr())->tp_name,
                                        ".")));
    }
    WatchForExit();
    object_.inc_ref();
  }
  Callee(const Callee&) = delete;

  ~Callee() {
    if (interpreter_ending) return;
    py::gil_scoped_acquire gil;
    object_.dec_ref();
  }

  // Gives what `call(method)` returns.
  template <typename Result, typename Call>
  Result Invoke(const char* method, Call call) const {
    return CallPython<Result>([&] { return StrCat(Py_TYPE(object_.ptr())->tp_name, ".", method); },
                              [&] { return call(object_.attr(method)); });
  }

 private:
  py::handle object_;
};

std::optional<std::string> OptionalText(py::handle text) {
  return text.is_none() ? std::nullopt : std::optional(FromText(text, "text"));
}

// `driver_nodes` is read once, since the doctor matches every open file of the host against it.
std::vector<std::string> DriverNodesOf(py::handle accelerator) {
  py::object nodes = accelerator.attr("driver_nodes");
  if (!py::isinstance<py::list>(nodes) && !py::isinstance<py::tuple>(nodes)) {
    return {FromText(nodes, "driver_nodes")};
  }
  std::vector<std::string> patterns;
  for (py::handle node : nodes) patterns.push_back(FromText(node, "an entry of driver_nodes"));
  return patterns;
}

class PythonAccelerator : public Accelerator {
 public:
  explicit PythonAccelerator(py::handle accelerator)
      : callee_(accelerator, "Accelerator"),
        name_(internal::CanonicalName(
            FromText(py::getattr(accelerator, "name", py::none()), "an accelerator's name"))),
        driver_nodes_(DriverNodesOf(accelerator)) {}

  std::string name() const override { return name_; }
  std::vector<std::string> DriverNodes() const override { return driver_nodes_; }

  StatusOr<Availability> Probe(const Host&) const override {
    return callee_.Invoke<StatusOr<Availability>>("probe", [](py::object method) {
      py::object found = method();
      if (!py::isinstance(found, ValueClass("Availability"))) throw py::cast_error();
      Availability availability{found.attr("device_count").cast<int>(),
                                {},
                                std::nullopt,
                                OptionalText(found.attr("problem")),
                                OptionalText(found.attr("hint"))};
      for (py::handle chip : found.attr("chips")) {
        availability.chips.push_back({FromText(chip.attr("kind"), "a chip's kind"),
                                      FromText(chip.attr("address"), "an address")});
      }
      return availability;
    });
  }

  StatusOr<PluginSearch> plugin() const override {
    return callee_.Invoke<StatusOr<PluginSearch>>("plugin", [](py::object method) {
      PluginSearch search;
      if (auto path = OptionalText(method())) search.paths = {*path};
      return search;
    });
  }

  StatusOr<WorkerLayout> LayOutWorkers(const Host& host,
                                       const Selection& selection) const override {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(WorkerLayout layout, Accelerator::LayOutWorkers(host, selection));
    return callee_.Invoke<StatusOr<WorkerLayout>>("worker_environment", [&](py::object method) {
      py::object selected = ToPython(selection);
      for (size_t local = 0; local < layout.workers.size(); ++local) {
        layout.workers[local].environment = ToEnvironmentChanges(method(selected, local));
      }
      return layout;
    });
  }

  StatusOr<ClientSetup> SetUpClient(const Host&, const ClientRequest& request) const override {
    return callee_.Invoke<StatusOr<ClientSetup>>("client_options", [&](py::object method) {
      return ClientSetup{ToOptions(method(py::tuple(py::cast(request.devices)))), {}, {}};
    });
  }

 private:
  Callee callee_;
  std::string name_;
  std::vector<std::string> driver_nodes_;
};

// Imports pjrt_bridge._installed on first use, so that a built-in name costs nothing.
class PythonPackages : public internal::PackageSource {
 public:
  StatusOr<std::vector<std::string>> Names() const override {
    return Ask<std::vector<std::string>>(
        "names", [](py::object names) { return names().cast<std::vector<std::string>>(); });
  }

  StatusOr<std::shared_ptr<const Accelerator>> Load(const std::string& name) const override {
    return Ask<std::shared_ptr<const Accelerator>>(
        "load", [&](py::object load) { return AdaptAccelerator(load(name)); });
  }

  StatusOr<internal::PluginFile> ReadPluginFile(const std::string& path) const override {
    return Ask<internal::PluginFile>("read_plugin_file", [&](py::object read) {
      py::tuple file = read(ToText(path));
      return internal::PluginFile{FromText(file[0], "library_path"), ToOptions(file[1])};
    });
  }

 private:
  template <typename Value, typename Call>
  static StatusOr<Value> Ask(const char* function, Call call) {
    return CallPython<StatusOr<Value>>(
        [] { return std::string(); },
        [&] { return call(py::module_::import("pjrt_bridge._installed").attr(function)); });
  }
};

class PythonStore : public KeyValueStore {
 public:
  explicit PythonStore(py::handle store) : callee_(store, "KeyValueStore") {}

  Status Put(const std::string& key, const std::string& value) override {
    return callee_.Invoke<Status>("put", [&](py::object method) {
      method(py::bytes(key), py::bytes(value));
      return OkStatus();
    });
  }

  StatusOr<std::optional<std::string>> TryGet(const std::string& key) override {
    return callee_.Invoke<StatusOr<std::optional<std::string>>>("try_get", [&](py::object method) {
      return method(py::bytes(key)).cast<std::optional<std::string>>();
    });
  }

 private:
  Callee callee_;
};

}  // namespace

std::shared_ptr<const Accelerator> AdaptAccelerator(py::handle accelerator) {
  return std::make_shared<PythonAccelerator>(accelerator);
}

void OfferInstalledAccelerators() { internal::SetPackageSource(new PythonPackages()); }

std::shared_ptr<KeyValueStore> AdaptStore(py::handle store) {
  return std::make_shared<PythonStore>(store);
}

}  // namespace pjrt_bridge::python
