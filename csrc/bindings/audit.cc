// Python's audit events, for a listener that can be replaced or removed. A hook can never be
// removed, and one written in Python would slow every call of id() in every worker.
#include <algorithm>

#include "bindings/bind.h"

namespace pjrt_bridge::python {
namespace {

struct Listener {
  std::vector<std::string> events;
  py::object callback;
};

Listener* listener = nullptr;  // Guarded by the GIL. The last one is never freed.

int Hook(const char* event, PyObject* arguments, void*) {
  const std::vector<std::string>& events = listener->events;
  if (std::find(events.begin(), events.end(), event) == events.end()) return 0;
  py::object callback = listener->callback;
  PyObject* result = PyObject_CallFunction(callback.ptr(), "sO", event, arguments);
  Py_XDECREF(result);
  return result == nullptr ? -1 : 0;
}

void ListenToAudit(std::vector<std::string> events, py::object callback) {
  bool is_first = listener == nullptr;
  if (is_first) listener = new Listener();
  *listener = {std::move(events), std::move(callback)};
  if (is_first && PySys_AddAuditHook(Hook, nullptr) != 0) throw py::error_already_set();
}

}  // namespace

void BindAudit(py::module_& module) {
  module.def("_listen_to_audit", ListenToAudit, "events"_a, "callback"_a);
}

}  // namespace pjrt_bridge::python
