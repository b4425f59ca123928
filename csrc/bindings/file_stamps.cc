// Tells whether any of many files has changed. A template asks that of thousands before each
// launch. In Python, merely reading their names would copy the pages that it shares with its forks.
#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <map>

#include "bindings/bind.h"

namespace pjrt_bridge::python {
namespace {

using Stamp = std::array<int64_t, 6>;
constexpr Stamp kAbsent = {-1}, kDirectory = {-2};

// What is in a directory counts only if its path ends with a slash.
Stamp StampOf(const std::string& file, std::optional<int> directory) {
  struct stat about;
  if (fstatat(directory.value_or(AT_FDCWD), file.c_str(), &about, 0) != 0) return kAbsent;
  if (S_ISDIR(about.st_mode) && file.back() != '/') return kDirectory;
  return {int64_t(about.st_ino), about.st_size,        about.st_mtim.tv_sec,
          about.st_mtim.tv_nsec, about.st_ctim.tv_sec, about.st_ctim.tv_nsec};
}

// Relative paths start from the descriptor `directory`, or else from the working directory.
class FileStamps {
 public:
  // A file that it knows already keeps its earlier stamp.
  void Add(py::handle name, std::optional<int> directory) {
    PyObject* bytes = nullptr;
    if (!PyUnicode_FSConverter(name.ptr(), &bytes)) return PyErr_Clear();  // No file is named so.
    std::string file = py::reinterpret_steal<py::bytes>(bytes);
    if (!stamps_.count(file)) stamps_[file] = StampOf(file, directory);
  }

  py::object FindChanged(std::optional<int> directory) const {
    for (const auto& [file, stamp] : stamps_) {
      if (StampOf(file, directory) != stamp) return ToText(file);
    }
    return py::none();
  }

 private:
  std::map<std::string, Stamp> stamps_;
};

}  // namespace

void BindFileStamps(py::module_& module) {
  py::class_<FileStamps>(module, "_FileStamps")
      .def(py::init())
      .def("add", &FileStamps::Add, "file"_a, "directory"_a = py::none())
      .def("find_changed", &FileStamps::FindChanged, "directory"_a = py::none());
}

}  // namespace pjrt_bridge::python
