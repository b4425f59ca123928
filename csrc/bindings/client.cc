#include "base/fork_guard.h"
#include "base/lists.h"
#include "base/text.h"
#include "bindings/bind.h"

namespace pjrt_bridge::python {
namespace {

Device ToDevice(py::handle device) {
  if (py::isinstance<Device>(device)) return device.cast<Device>();
  Raise(
      InvalidArgumentError(StrCat("Cannot use a ", Py_TYPE(device.ptr())->tp_name, " as a device."),
                           "Pass one of pjrt_bridge.devices()."));
}

// The calling replica's device, or the first of a client that has been shut down.
Device DefaultDevice(const Client& client) {
  if (IsInitialized()) {
    StatusOr<Device> current = WithoutGil([] { return CurrentDevice(); });
    if (current.ok() && Contains(client.devices(), *current)) return *current;
  }
  return client.devices().front();
}

py::object Compile(std::shared_ptr<Client> client, py::handle program, py::handle devices) {
  if (!py::isinstance<py::str>(program) && !py::isinstance<py::bytes>(program) &&
      !py::isinstance<py::bytearray>(program)) {
    Raise(InvalidArgumentError(StrCat("Cannot compile a ", Py_TYPE(program.ptr())->tp_name, "."),
                               "Pass StableHLO text as str, or bytecode as bytes."));
  }
  std::string code = py::isinstance<py::str>(program)
                         ? program.attr("encode")("utf-8", "replace").cast<std::string>()
                         : program.cast<std::string>();
  std::vector<Device> targets;
  if (devices.is_none()) {
    targets.push_back(DefaultDevice(*client));
  } else {
    for (py::handle device : ToList(devices, "devices")) targets.push_back(ToDevice(device));
  }
  Executable executable = Unwrap(WithoutGil([&] { return client->Compile(code, targets); }));
  return WrapExecutable(std::move(client), std::move(executable), code);
}

void BindDevice(py::module_& module) {
  py::class_<Device, Holder<Device>>(module, "Device", "What PJRT computes on.")
      .def_property_readonly("id", &Device::id)
      .def_property_readonly("platform", &Device::platform)
      .def_property_readonly("kind", &Device::kind)
      .def_property_readonly("process_index", &Device::process_index)
      .def_property_readonly("attributes", &Device::attributes)
      .def(
          "memory_stats",
          [](const Device& device) {
            return Unwrap(WithoutGil([&] { return device.MemoryStats(); }));
          },
          "Counters such as \"bytes_in_use\". Empty if the plugin keeps none.")
      .def("__eq__", &Device::operator==, py::is_operator())
      .def("__hash__", &Device::id)
      .def("__repr__", [](const Device& device) {
        return py::str("Device(id={}, platform={!r}, kind={!r})")
            .format(device.id(), device.platform(), device.kind());
      });
}

void BindBuffer(py::module_& module) {
  static constexpr char kMustCopy[] = "A Buffer can only be read by copying it to the host.";
  py::class_<Buffer, Holder<Buffer>>(module, "Buffer", "An immutable array in one device's memory.")
      .def_property_readonly(
          "shape",
          [](const Buffer& buffer) { return py::tuple(py::cast(buffer.shape().dimensions)); })
      .def_property_readonly("dtype",
                             [](const Buffer& buffer) { return NumpyType(buffer.shape().type); })
      .def_property_readonly("device", [](const Buffer& buffer) { return buffer.device(); })
      .def("numpy", ToNumpy, "Waits for the data and copies it to the host.")
      .def(
          "__array__",
          [](const Buffer& buffer, py::handle dtype, std::optional<bool> copy) {
            if (copy == false) Raise(InvalidArgumentError(kMustCopy, "Leave copy=False out."));
            return py::module_::import("numpy").attr("asarray")(ToNumpy(buffer), dtype);
          },
          "dtype"_a = py::none(), "copy"_a = py::none())
      .def(
          "__dlpack__",
          [](const Buffer& buffer, py::handle, py::handle,
             std::optional<std::pair<int, int>> device, std::optional<bool> copy) {
            if (copy == false || device.value_or(kDlpackHost) != kDlpackHost) {
              throw py::buffer_error(kMustCopy);
            }
            return ToDlpack(buffer);
          },
          py::kw_only(), "stream"_a = py::none(), "max_version"_a = py::none(),
          "dl_device"_a = py::none(), "copy"_a = py::none())
      .def("__dlpack_device__", [](const Buffer&) { return kDlpackHost; })
      .def("__repr__", [](const Buffer& buffer) {
        return StrCat("Buffer(", buffer.shape().ToString(), " on device ", buffer.device().id(),
                      ")");
      });
}

}  // namespace

void BindClient(py::module_& module) {
  BindDevice(module);
  BindBuffer(module);
  BindExecutable(module);
  py::class_<Client, std::shared_ptr<Client>>(module, "Client",
                                              "A PJRT client. init() makes the process's one.")
      .def_property_readonly("platform", &Client::platform)
      .def_property_readonly("platform_version", &Client::platform_version)
      .def_property_readonly("plugin",
                             [](const Client& client) { return ToText(client.plugin().path()); })
      .def_property_readonly("api_version",
                             [](const Client& client) { return client.plugin().api_version(); })
      .def(
          "devices",
          [](const Client& client) {
            Check(internal::CheckNotForked());
            return client.devices();
          },
          "This process's devices.")
      .def(
          "global_devices",
          [](const Client& client) {
            Check(internal::CheckNotForked());
            return client.global_devices();
          },
          "The devices of every process that forms this client.")
      .def("compile", Compile, "program"_a, "devices"_a = py::none(),
           "Compiles StableHLO text or bytecode, one replica per device.")
      .def(
          "put",
          [](const Client& client, py::handle array, py::handle device) {
            return Put(client, array, device.is_none() ? DefaultDevice(client) : ToDevice(device));
          },
          "array"_a, "device"_a = py::none(),
          "Copies anything that NumPy or DLPack can read to a device.");
}

}  // namespace pjrt_bridge::python
