// Training loops call the counters at every step, so they bypass pybind11's dispatcher.
#include "bindings/bind.h"

namespace pjrt_bridge::python {
namespace {

PyObject* Box(int count) { return PyLong_FromLong(count); }
PyObject* Box(bool answer) { return PyBool_FromLong(answer); }

template <auto count>
PyObject* CallCounter(PyObject*, PyObject* const*, Py_ssize_t argument_count) {
  if (argument_count != 0) return PyErr_Format(PyExc_TypeError, "this function takes no arguments");
  auto result = count();
  if (result.ok()) return Box(*result);
  try {
    SetError(result.status());
  } catch (py::error_already_set& error) {
    error.restore();
  }
  return nullptr;
}

// METH_FASTCALL, because the interpreter has a shortcut for it that METH_NOARGS lacks.
#define COUNTER(name, function, doc)                                                         \
  {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(CallCounter<function>)), \
   METH_FASTCALL, name "()\n--\n\n" doc}

PyMethodDef counters[] = {
    COUNTER("world_size", WorldSize, "The number of replication devices, or 1 if there are none."),
    COUNTER("replication_device_count", ReplicationDeviceCount,
            "The job's replicas. Outside a launch, 0 until set_replication_devices()."),
    COUNTER("global_ordinal", GlobalOrdinal, "The calling replica's rank in the job."),
    COUNTER("local_ordinal", LocalOrdinal, "The calling replica's rank on this host."),
    COUNTER("is_master", IsMaster, "Whether the calling replica's global ordinal is 0."),
    COUNTER("process_index", ProcessIndex, "This process's index in the job."),
    COUNTER("process_count", ProcessCount, "The job's processes, on all hosts."),
    COUNTER("local_process_count", LocalProcessCount, "The job's processes on this host."),
    COUNTER("host_index", HostIndex, "This host's index in the job."),
    {}};

PyObject* ReadCounter(PyObject*, void* counter) {
  auto* erased = reinterpret_cast<void (*)()>(static_cast<PyMethodDef*>(counter)->ml_meth);
  return reinterpret_cast<decltype(&CallCounter<WorldSize>)>(erased)(nullptr, nullptr, 0);
}

// An object with each counter as a data attribute. torch.compile cannot call into C, but it can
// read such an attribute, and checks it before it reuses a graph.
py::object CountersAsAttributes() {
  static PyGetSetDef attributes[std::size(counters)] = {};
  for (size_t index = 0; counters[index].ml_name != nullptr; ++index) {
    attributes[index] = {counters[index].ml_name, ReadCounter, nullptr, nullptr, &counters[index]};
  }
  PyType_Slot slots[] = {{Py_tp_getset, attributes}, {}};
  PyType_Spec spec = {"pjrt_bridge.native._Counters", sizeof(PyObject), 0, Py_TPFLAGS_DEFAULT,
                      slots};
  return py::reinterpret_steal<py::object>(PyType_FromSpec(&spec))();
}

}  // namespace

void BindReplication(py::module_& module) {
  if (PyModule_AddFunctions(module.ptr(), counters) != 0) throw py::error_already_set();
  module.attr("_counters") = CountersAsAttributes();
  module.def(
      "replication_devices", [] { return Unwrap(ReplicationDevices()); },
      "One name per replica of the job, such as \"TPU:3\".");
  module.def(
      "device_type",
      [] {
        if (!IsInitialized()) WarnOfDetection();
        return Unwrap(DeviceType());
      },
      "Such as \"CPU\" or \"CUDA\": the live client's, else what would be selected.");
  module.def(
      "placement",
      [] {
        Placement place = Unwrap(CurrentPlacement());
        return ValueClass("Placement")(place.source, place.process_index, place.process_count,
                                       place.local_process_index, place.local_process_count,
                                       place.host_index, place.host_count,
                                       place.devices_per_process);
      },
      "This process's place in its job, and which launcher gave it.");
}

}  // namespace pjrt_bridge::python
