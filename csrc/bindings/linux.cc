// System calls that some Pythons have no function for. conda's are built against glibc 2.17.
#include <linux/memfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "bindings/bind.h"

namespace pjrt_bridge::python {
namespace {

int CreateMemoryFile(const std::string& name) {
  int descriptor = syscall(SYS_memfd_create, name.c_str(), MFD_CLOEXEC);
  if (descriptor >= 0) return descriptor;
  PyErr_SetFromErrno(PyExc_OSError);
  throw py::error_already_set();
}

// Of the calling thread: its I/O priority, then its memory policy. What the kernel lacks is -1.
std::vector<long> IoAndMemoryPolicies() {
  constexpr int kOfProcess = 1;
  constexpr size_t kMostNodes = 1024;
  int mode = -1;
  std::vector<long> policies(kMostNodes / (8 * sizeof(long)));
  syscall(SYS_get_mempolicy, &mode, policies.data(), kMostNodes, nullptr, 0);
  policies.insert(policies.begin(), {syscall(SYS_ioprio_get, kOfProcess, 0), mode});
  return policies;
}

}  // namespace

void BindLinux(py::module_& module) {
  module.def("_create_memory_file", CreateMemoryFile, "name"_a);
  module.def("_io_and_memory_policies", IoAndMemoryPolicies);
}

}  // namespace pjrt_bridge::python
