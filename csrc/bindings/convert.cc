#include "base/text.h"
#include "bindings/bind.h"

namespace pjrt_bridge::python {
namespace {

std::string TypeName(py::handle object) { return Py_TYPE(object.ptr())->tp_name; }

// An array of no dimensions claims to be a sequence, but has no length.
bool HasLength(py::handle object) {
  if (PySequence_Check(object.ptr()) && PyObject_Length(object.ptr()) >= 0) return true;
  bool too_long = PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_OverflowError);
  PyErr_Clear();
  return too_long;
}

bool IsInteger(py::handle object) {
  if (PyBool_Check(object.ptr()) || HasLength(object)) return false;
  auto number = py::reinterpret_steal<py::object>(PyNumber_Index(object.ptr()));
  PyErr_Clear();
  return bool(number);
}

bool IsList(py::handle object) {
  return HasLength(object) && !py::isinstance<py::str>(object) &&
         !py::isinstance<py::bytes>(object);
}

std::string DeviceEntryText(py::handle entry) {
  if (py::isinstance<py::str>(entry)) return FromText(entry, "devices");
  if (IsInteger(entry)) return py::str(py::int_(py::reinterpret_borrow<py::object>(entry)));
  Raise(
      InvalidArgumentError(StrCat("Cannot use a ", TypeName(entry), " in devices."),
                           "Use \"auto\", \"all\", a count such as 4, or a list such as [2, 0]."));
}

int64_t ToInt64(py::handle number, const std::string& option) {
  if (IsInteger(number)) {
    int overflow = 0;
    int64_t value = PyLong_AsLongLongAndOverflow(number.ptr(), &overflow);
    if (!overflow) return value;
  }
  Raise(InvalidArgumentError(
      StrCat("Cannot send this ", TypeName(number), " as the option ", Quoted(option), "."),
      "Use a str, a bool, a float, a 64-bit int or a list of such ints."));
}

Value ToValue(py::handle value, const std::string& option) {
  if (PyBool_Check(value.ptr())) return value.cast<bool>();
  if (PyFloat_Check(value.ptr())) return value.cast<float>();
  if (py::isinstance<py::str>(value)) return FromText(value, option);
  if (!IsList(value)) return ToInt64(value, option);
  std::vector<int64_t> numbers;
  for (py::handle number : value) numbers.push_back(ToInt64(number, option));
  return numbers;
}

py::dict ToDict(py::handle mapping, const std::string& what) {
  if (mapping.is_none()) return py::dict();
  if (py::hasattr(mapping, "keys")) return py::reinterpret_borrow<py::object>(mapping);
  Raise(InvalidArgumentError(StrCat(what, " must be a dict, not a ", TypeName(mapping), ".")));
}

}  // namespace

void SetError(const Status& status) {
  py::object error = py::module_::import("pjrt_bridge._errors")
                         .attr("make_error")(static_cast<int>(status.code()),
                                             ToText(status.message()), ToText(status.hint()));
  PyErr_SetObject(py::type::handle_of(error).ptr(), error.ptr());
}

void Raise(const Status& status) {
  SetError(status);
  throw py::error_already_set();
}

py::str ToText(const std::string& bytes) {
  return py::reinterpret_steal<py::str>(
      PyUnicode_DecodeFSDefaultAndSize(bytes.data(), bytes.size()));
}

py::object ToText(const std::optional<std::string>& bytes) {
  return bytes ? py::object(ToText(*bytes)) : py::none();
}

std::string FromText(py::handle text, const std::string& what) {
  PyObject* bytes = nullptr;
  if (PyUnicode_FSConverter(text.ptr(), &bytes)) return py::reinterpret_steal<py::bytes>(bytes);
  PyErr_Clear();
  Raise(InvalidArgumentError(StrCat("Cannot use this ", TypeName(text), " as ", what, "."),
                             "Pass a string, without NUL characters."));
}

py::object ValueClass(const char* name) {
  return py::module_::import("pjrt_bridge._values").attr(name);
}

py::object ToPython(const Selection& selection) {
  return ValueClass("Selection")(selection.accelerator, py::tuple(py::cast(selection.devices)),
                                 selection.process_count, selection.devices_per_process);
}

std::string DevicesText(py::handle devices) {
  if (!IsList(devices)) return DeviceEntryText(devices);
  std::vector<std::string> entries;
  for (py::handle entry : devices) {
    entries.push_back(DeviceEntryText(entry));
    if (entries.size() > kMaxDevices + 1) break;  // Enough for the core to refuse it.
  }
  return StrCat("[", Join(entries, ", "), "]");
}

Options ToOptions(py::handle mapping) {
  Options options;
  for (auto [key, value] : ToDict(mapping, "options")) {
    std::string name = FromText(key, "an option's name");
    options[name] = ToValue(value, name);
  }
  return options;
}

EnvironmentChanges ToEnvironmentChanges(py::handle mapping) {
  EnvironmentChanges changes;
  for (auto [key, value] : ToDict(mapping, "An environment")) {
    std::string name = FromText(key, "a variable's name");
    changes[name] =
        value.is_none() ? std::nullopt : std::optional(FromText(value, "the value of " + name));
  }
  return changes;
}

py::list ToList(py::handle items, const std::string& what) {
  if (py::isinstance<py::list>(items) || py::isinstance<py::tuple>(items)) {
    return py::reinterpret_borrow<py::object>(items);
  }
  Raise(InvalidArgumentError(
      StrCat(what, " must be a list, not a ", Py_TYPE(items.ptr())->tp_name, ".")));
}

Host PythonHost() {
  std::vector<std::string> roots;
  for (py::handle entry : py::module_::import("sys").attr("path")) {
    if (!py::isinstance<py::str>(entry)) continue;
    roots.push_back(py::len(entry) == 0 ? "." : FromText(entry, "an entry of sys.path"));
  }
  return Host::Current(std::move(roots));
}

void Warn(const std::string& warning) {
  py::module_::import("warnings").attr("warn")(ToText(warning), py::handle(PyExc_RuntimeWarning));
}

CallSite PythonCallSite() {
  PyFrameObject* frame = PyEval_GetFrame();
  if (frame == nullptr) return CallSite("<embedder>", 0);
  auto code =
      py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
  return CallSite(FromText(code.attr("co_filename"), "a file name").c_str(),
                  PyFrame_GetLineNumber(frame));
}

}  // namespace pjrt_bridge::python
