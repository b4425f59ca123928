#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <unistd.h>

#include <chrono>
#include <future>

#include "pjrt_bridge/runtime.h"

namespace pjrt_bridge::python {

namespace py = pybind11;
using namespace py::literals;

void BindDiscovery(py::module_& module);
void BindReplication(py::module_& module);
void BindExchange(py::module_& module);
void BindClient(py::module_& module);
void BindExecutable(py::module_& module);
void BindRuntime(py::module_& module);
void BindLauncher(py::module_& module);
void BindLinux(py::module_& module);
void BindFileStamps(py::module_& module);
void BindProcessImage(py::module_& module);
void BindSignalRelay(py::module_& module);
void BindWorkerExit(py::module_& module);
void BindAudit(py::module_& module);

// Sets pjrt_bridge.Error, or its subclass for the code, as Python's present exception.
void SetError(const Status& status);
[[noreturn]] void Raise(const Status& status);

inline void Check(const Status& status) {
  if (!status.ok()) Raise(status);
}

template <typename T>
T Unwrap(StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

// Releases the GIL. If a daemon thread comes back while Python is exiting, pybind11's
// gil_scoped_release aborts the process. This parks the thread instead.
class GilReleased {
 public:
  GilReleased() : state_(PyEval_SaveThread()) {}
  GilReleased(const GilReleased&) = delete;

  ~GilReleased() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {  // Python is ending this thread. Unwinding would drop objects without the GIL.
      while (true) pause();
    }
  }

 private:
  PyThreadState* state_;
};

// For anything that calls a plugin or takes the runtime's lock.
template <typename Work>
auto WithoutGil(Work work) {
  GilReleased released;
  return work();
}

template <typename T>
bool IsReadyWithin(const std::future<T>& future, int milliseconds) {
  return future.wait_for(std::chrono::milliseconds(milliseconds)) == std::future_status::ready;
}

// Waits without the GIL, and lets Python's signal handlers run and raise.
template <typename T>
void WaitInterruptibly(const std::future<T>& future) {
  if (!future.valid() || IsReadyWithin(future, 0)) return;
  while (!WithoutGil([&] { return IsReadyWithin(future, 50); })) {
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
  }
}

// For what may be the last owner of a client, whose teardown waits for the plugin's threads.
struct DeleteWithoutGil {
  template <typename T>
  void operator()(T* object) const {
    std::optional<GilReleased> released;
    if (PyGILState_Check()) released.emplace();
    delete object;
  }
};

template <typename T>
using Holder = std::unique_ptr<T, DeleteWithoutGil>;

// Bytes as Python reads paths and variables, so that those which are not UTF-8 survive.
py::str ToText(const std::string& bytes);
py::object ToText(const std::optional<std::string>& bytes);
// The inverse, for a str or a path. Anything else is InvalidArgument that names `what`.
std::string FromText(py::handle text, const std::string& what);

// One of the plain classes in pjrt_bridge._values.
py::object ValueClass(const char* name);
py::object ToPython(const Selection& selection);

// The text of the core's `devices` grammar for a number, a string or a sequence.
std::string DevicesText(py::handle devices);
py::list ToList(py::handle items, const std::string& what);
Options ToOptions(py::handle mapping);
EnvironmentChanges ToEnvironmentChanges(py::handle mapping);
// Read under the GIL, so that no Python thread changes the environment meanwhile.
Host PythonHost();

void Warn(const std::string& warning);
// Warns, once, if these arguments leave the choice to detection and it passes over broken hardware.
void WarnOfDetection(const std::string& accelerator = "auto", const std::string& devices = "auto");

// The Python line that called into the module.
CallSite PythonCallSite();
// The process's client, made on first use, with the core's warnings raised as Python's.
std::shared_ptr<Client> InitializeFromPython(InitOptions options = {});

// Adaptors through which the core calls a subclass written in Python.
std::shared_ptr<const Accelerator> AdaptAccelerator(py::handle accelerator);
std::shared_ptr<KeyValueStore> AdaptStore(py::handle store);
// Lets the core find the accelerators of installed packages by name.
void OfferInstalledAccelerators();

// Python's Executable for what `client` compiled from `program`.
py::object WrapExecutable(std::shared_ptr<Client> client, Executable executable,
                          std::string_view program);

// An array in host memory, dense and row-major. `owner` keeps `data` alive.
struct HostArray {
  py::object owner;
  const void* data;
  size_t size;
  Shape shape;
};

// From anything that NumPy or DLPack can read.
HostArray ReadArray(py::handle array);
Buffer Put(const Client& client, py::handle array, const Device& device);
py::object NumpyType(ElementType type);
py::object ToNumpy(const Buffer& buffer);
// A copy in host memory, as a DLPack capsule.
py::object ToDlpack(const Buffer& buffer);
inline constexpr std::pair<int, int> kDlpackHost = {1, 0};  // A device's type and index.

}  // namespace pjrt_bridge::python
