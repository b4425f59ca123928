// The core never holds the GIL, and a plugin calls a store from its own threads, so every call here
// takes it. That is safe because no binding keeps the GIL while it waits for a lock or a plugin.
#include <atomic>

#include "base/text.h"
#include "bindings/bind.h"
#include "discovery/built_in.h"

namespace pjrt_bridge::python {
namespace {

// Once the interpreter is ending, a thread that asks for the GIL is killed.
std::atomic<bool> interpreter_ending{false};

// A Python object that C++ may call and release from any thread.
class Callee {
 public:
  Callee(py::handle object, const char* base_class) : object_(object) {
    if (!py::isinstance(object, py::module_::import("pjrt_bridge._extension").attr(base_class))) {
      Raise(InvalidArgumentError(StrCat("Expected an instance of a subclass of pjrt_bridge.",
                                        base_class, ", not a ", Py_TYPE(object.ptr())->tp_name,
                                        ".")));
    }
    static bool watching = false;  // Guarded by the GIL.
    if (!std::exchange(watching, true)) {
      py::module_::import("atexit").attr("register")(
          py::cpp_function([] { interpreter_ending = true; }));
    }
    object_.inc_ref();
  }
  Callee(const Callee&) = delete;

  ~Callee() {
    if (interpreter_ending) return;
    py::gil_scoped_acquire gil;
    object_.dec_ref();
  }

  // Gives what `call(method)` returns, or Python's exception as a Status.
  template <typename Result, typename Call>
  Result Invoke(const char* method, Call call) const {
    if (interpreter_ending) return Status(StatusCode::kCancelled, "The interpreter is exiting.");
    py::gil_scoped_acquire gil;
    std::string where = StrCat(Py_TYPE(object_.ptr())->tp_name, ".", method);
    try {
      return call(object_.attr(method));
    } catch (py::error_already_set& error) {
      if (error.matches(PyExc_KeyboardInterrupt)) {
        PyErr_SetInterrupt();  // So that Python raises it again.
        return Status(StatusCode::kCancelled, StrCat(where, " was interrupted."));
      }
      if (!error.matches(py::module_::import("pjrt_bridge._errors").attr("Error"))) {
        return Status(StatusCode::kUnknown, StrCat(where, " raised ", error.what()));
      }
      py::object value = error.value();
      return Status(StatusCode(value.attr("code").cast<int>()),
                    StrCat(where, ": ", FromText(value.attr("message"), "a message")),
                    FromText(value.attr("hint"), "a hint"));
    } catch (const py::builtin_exception&) {
      return InvalidArgumentError(StrCat(where, " returned a value of the wrong type."));
    }
  }

 private:
  py::handle object_;
};

std::optional<std::string> OptionalText(py::handle text) {
  return text.is_none() ? std::nullopt : std::optional(FromText(text, "text"));
}

class PythonAccelerator : public Accelerator {
 public:
  explicit PythonAccelerator(py::handle accelerator)
      : callee_(accelerator, "Accelerator"),
        name_(internal::CanonicalName(
            FromText(py::getattr(accelerator, "name", py::none()), "an accelerator's name"))) {}

  std::string name() const override { return name_; }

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

std::shared_ptr<KeyValueStore> AdaptStore(py::handle store) {
  return std::make_shared<PythonStore>(store);
}

}  // namespace pjrt_bridge::python
