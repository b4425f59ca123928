// The C half of a forked worker's exit: what the worker itself registered or loaded is finalised,
// and what it inherited from the template is not. Also the status of a caller whose launch failed.
#include <link.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <iostream>
#include <set>
#include <thread>

#include "bindings/bind.h"

namespace pjrt_bridge::python {
namespace {

using Destructor = void (*)();

struct Library {
  std::string soname;
  std::set<std::string> needed;
  std::vector<Destructor> destructors;  // In the order that they run.
};

void ReadDynamicSection(const ElfW(Dyn) * section, ElfW(Addr) base, Library& library) {
  std::multimap<ElfW(Sxword), ElfW(Addr)> entries;
  for (; section->d_tag != DT_NULL; ++section) entries.emplace(section->d_tag, section->d_un.d_ptr);
  auto value = [&](ElfW(Sxword) tag) { return entries.count(tag) ? entries.find(tag)->second : 0; };
  // The loader has made this one absolute, unless the section is read-only.
  ElfW(Addr) strings = value(DT_STRTAB) + (value(DT_STRTAB) < base ? base : 0);
  for (auto [tag, offset] : entries) {
    if (tag == DT_SONAME) library.soname = reinterpret_cast<const char*>(strings + offset);
    if (tag == DT_NEEDED) library.needed.insert(reinterpret_cast<const char*>(strings + offset));
  }
  auto* array = reinterpret_cast<Destructor*>(base + value(DT_FINI_ARRAY));
  for (size_t index = value(DT_FINI_ARRAYSZ) / sizeof(Destructor); index > 0; --index) {
    library.destructors.push_back(array[index - 1]);
  }
  if (value(DT_FINI)) {
    library.destructors.push_back(reinterpret_cast<Destructor>(base + value(DT_FINI)));
  }
}

// In the order that they were loaded.
std::vector<dl_phdr_info> LoadedObjects() {
  std::vector<dl_phdr_info> objects;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* list) {
        static_cast<std::vector<dl_phdr_info>*>(list)->push_back(*object);
        return 0;
      },
      &objects);
  return objects;
}

// Each is known by the address of its program headers.
using Inherited = std::set<const void*>;

std::vector<Library> LibrariesLoadedSince(const Inherited& inherited) {
  std::vector<Library> libraries;
  for (const dl_phdr_info& object : LoadedObjects()) {
    if (inherited.count(object.dlpi_phdr)) continue;
    for (int index = 0; index < object.dlpi_phnum; ++index) {
      const ElfW(Phdr) & header = object.dlpi_phdr[index];
      if (header.p_type != PT_DYNAMIC) continue;
      ReadDynamicSection(reinterpret_cast<const ElfW(Dyn)*>(object.dlpi_addr + header.p_vaddr),
                         object.dlpi_addr, libraries.emplace_back());
    }
  }
  return libraries;
}

// The loader would run the destructors of inherited libraries too, so we run these ourselves. A
// library goes before those that it needs.
void RunDestructors(std::vector<Library> libraries) {
  while (!libraries.empty()) {
    auto next = std::find_if(libraries.begin(), libraries.end(), [&](const Library& library) {
      return std::none_of(libraries.begin(), libraries.end(),
                          [&](const Library& other) { return other.needed.count(library.soname); });
    });
    if (next == libraries.end()) next = libraries.begin();  // They need each other.
    for (Destructor destructor : next->destructors) destructor();
    libraries.erase(next);
  }
}

// exit() runs handlers newest first, so all that are left when this one runs are inherited.
void EndProcess(int status, void* inherited) {
  RunDestructors(LibrariesLoadedSince(*static_cast<Inherited*>(inherited)));
  std::cout.flush();
  std::clog.flush();
  std::fflush(nullptr);
  _exit(status);
}

std::vector<py::bytes> LoadedLibraries() {
  std::vector<py::bytes> paths;
  for (const dl_phdr_info& object : LoadedObjects()) paths.emplace_back(object.dlpi_name);
  return paths;
}

void SkipInheritedExitHandlers() {
  auto* inherited = new Inherited();
  for (const dl_phdr_info& object : LoadedObjects()) inherited->insert(object.dlpi_phdr);
  on_exit(EndProcess, inherited);
}

pid_t failing_process = 0;  // Not a flag, which a fork would inherit.

// Python has fixed its status before it runs any exit handler, and tells it to none. glibc lets a
// handler call exit() again: it goes on with the remaining handlers, and uses the new status.
void ReplaceSuccess(int status, void*) {
  if (failing_process == getpid() && (status & 0xff) == 0) std::exit(EXIT_FAILURE);
}

void FailAtExit(bool fails) {
  if (fails && failing_process == 0) on_exit(ReplaceSuccess, nullptr);
  failing_process = fails ? getpid() : 0;
}

std::atomic<bool> is_aborting{false};

// When a C++ exception that nothing catches has `word` in its text, its thread sleeps before the
// process aborts. The other threads can then still say what they were doing.
void DelayAbort(const std::string& word, double seconds) {
  static const auto* const cause = new std::pair(word, std::chrono::duration<double>(seconds));
  static const std::terminate_handler before = std::set_terminate([] {
    try {
      if (std::current_exception()) std::rethrow_exception(std::current_exception());
    } catch (const std::exception& error) {
      is_aborting = std::strstr(error.what(), cause->first.c_str()) != nullptr;
      if (is_aborting) std::this_thread::sleep_for(cause->second);
    } catch (...) {
    }
    before();
  });
}

}  // namespace

void BindWorkerExit(py::module_& module) {
  module.def("_skip_inherited_exit_handlers", SkipInheritedExitHandlers);
  module.def("_is_aborting", [] { return is_aborting.load(); });
  module.def("_delay_abort", DelayAbort, "word"_a, "seconds"_a);
  module.def("_fail_at_exit", FailAtExit, "fails"_a);
  module.def("_loaded_libraries", LoadedLibraries);
}

}  // namespace pjrt_bridge::python
