#include "base/fork_guard.h"
#include "base/lists.h"
#include "base/text.h"
#include "base/typed_path.h"
#include "bindings/arrays.h"
#include "bindings/bind.h"
#include "pjrt/program.h"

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

// A str may be a program or a path. Every program has a brace or an @, so text that has neither and
// looks like a path is taken for one, even if there is no such file.
bool IsPath(const std::string& text) {
  constexpr size_t kLongestPath = 4096;
  if (text.size() > kLongestPath || text.find('\0') != text.npos) return false;
  if (text.find_first_of("{@") != text.npos) return IsFile(TypedPath(text));
  return text.find_first_of("./") != text.npos || IsFile(TypedPath(text));
}

std::string ProgramBytes(py::handle program) {
  if (py::isinstance<py::bytes>(program) || py::isinstance<py::bytearray>(program)) {
    return program.cast<std::string>();
  }
  if (py::isinstance<py::str>(program)) {
    auto text = program.attr("encode")("utf-8", "replace").cast<std::string>();
    if (!IsPath(text)) return text;
  } else if (!py::hasattr(program, "__fspath__")) {
    Raise(InvalidArgumentError(StrCat("Cannot compile a ", Py_TYPE(program.ptr())->tp_name, "."),
                               "Pass StableHLO text as str, bytecode as bytes, or a file's path."));
  }
  std::string path = FromText(program, "a program's path");
  return Unwrap(WithoutGil([&] { return internal::ReadProgram(path); }));
}

py::object Compile(std::shared_ptr<Client> client, py::handle program, py::handle devices,
                   bool donate) {
  std::string code = ProgramBytes(program);
  std::vector<Device> targets;
  if (devices.is_none()) {
    targets.push_back(DefaultDevice(*client));
  } else {
    for (py::handle device : ToList(devices, "devices")) targets.push_back(ToDevice(device));
  }
  Executable executable =
      Unwrap(WithoutGil([&] { return client->Compile(code, targets, {donate}); }));
  if (donate && code.find("alias") == code.npos && code.find("buffer_donor") == code.npos) {
    Warn(
        "donate=True has no effect: the program marks no argument as donated. In JAX, export it "
        "with donate_argnums.");
  }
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
  py::class_<Buffer, Holder<Buffer>>(module, "Buffer", "An immutable array in one device's memory.")
      .def_property_readonly(
          "shape",
          [](const Buffer& buffer) { return py::tuple(py::cast(buffer.shape().dimensions)); })
      .def_property_readonly("dtype",
                             [](const Buffer& buffer) { return NumpyType(buffer.shape().type); })
      .def_property_readonly("device", [](const Buffer& buffer) { return buffer.device(); })
      .def("numpy", ToNumpy, "Waits for the data and copies it to the host.")
      .def(
          "block_until_ready",
          [](py::object self) {
            const Buffer& buffer = self.cast<const Buffer&>();
            WaitFor(buffer);
            Check(WithoutGil([&] { return buffer.BlockUntilReady(); }));
            return self;
          },
          "Waits for the data, copies nothing, and raises the computation's error. Returns the "
          "buffer.")
      .def(
          "__array__",
          [](const Buffer& buffer, py::handle dtype, std::optional<bool> copy) {
            if (copy == false) return ToNumpyView(buffer, dtype);
            return py::module_::import("numpy").attr("asarray")(ToNumpy(buffer), dtype);
          },
          "dtype"_a = py::none(), "copy"_a = py::none())
      .def(
          "__dlpack__",
          [](const Buffer& buffer, py::handle, std::optional<std::pair<int, int>> max_version,
             std::optional<std::pair<int, int>> device, std::optional<bool> copy) {
            if (device.value_or(kDlpackHost) != kDlpackHost) {
              throw py::buffer_error("A Buffer can only be exported to host memory.");
            }
            return copy == false ? ToDlpackView(buffer, max_version ? max_version->first : 0)
                                 : ToDlpack(buffer);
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
      .def("compile", Compile, "program"_a, "devices"_a = py::none(), py::kw_only(),
           "donate"_a = false,
           "Compiles StableHLO text, bytecode or a file of either, one replica per device.")
      .def(
          "put",
          [](const Client& client, py::handle array, py::handle device) {
            return Put(client, array, device.is_none() ? DefaultDevice(client) : ToDevice(device));
          },
          "array"_a, "device"_a = py::none(),
          "Copies anything that NumPy or DLPack can read to a device.");
}

}  // namespace pjrt_bridge::python
