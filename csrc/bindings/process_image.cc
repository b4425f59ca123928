// What /proc/PID/cmdline and /proc/PID/environ show. The kernel reads both from the memory in which
// exec put them, so a fork shows its parent's. None of this is safe beside other threads, apart
// from SetTitle.
#include <errno.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <cstring>
#include <cwchar>
#include <fstream>
#include <iterator>
#include <sstream>

#include "bindings/bind.h"

namespace pjrt_bridge::python {
namespace {

// The setproctitle package looks no further back from the variables than twice this.
constexpr size_t kLongestTitle = 4096;

// The arguments, and straight after them the variables. Empty if we could not find them.
struct Area {
  char* start = nullptr;
  size_t title_size = 0;
  size_t variables_size = 0;

  char* variables() const { return start + title_size; }
};

std::string Read(const char* path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

// /proc/self/stat has the addresses, but not under gVisor.
Area& ShownArea() {
  static Area area = [] {
    std::string title = Read("/proc/self/cmdline"), variables = Read("/proc/self/environ");
    const char* memory = program_invocation_name;
    for (char expected : title + variables) {
      if (*memory++ != expected) return Area();
    }
    return Area{program_invocation_name, title.size(), variables.size()};
  }();
  return area;
}

// Each ends with a NUL.
std::string Variables() {
  std::string text;
  for (char** entry = environ; entry && *entry; ++entry) text.append(*entry).push_back('\0');
  return text;
}

// The text is never freed, since a library may hold what getenv() returned.
void UseVariablesAt(char* text, size_t size) {
  auto* entries = new std::vector<char*>();
  for (char* end = text + size; text < end; text += std::strlen(text) + 1) entries->push_back(text);
  entries->push_back(nullptr);
  environ = entries->data();
}

void Fill(char* memory, size_t size, const std::string& text) {
  if (size == 0) return;
  std::memset(memory, 0, size);
  text.copy(memory, size - 1);
}

// Points /proc at `area`. Needs no privilege, but a kernel that was built with
// CONFIG_CHECKPOINT_RESTORE.
bool Show(const Area& area) {
  std::string status = Read("/proc/self/stat");
  std::istringstream words(status.substr(status.rfind(')') + 1));
  std::vector<std::string> fields{std::istream_iterator<std::string>(words), {}};
  if (fields.size() < 45) return false;
  auto field = [&](int number) { return std::stoull(fields[number - 3]); };  // As in proc(5).
  prctl_mm_map map = {};
  map.start_code = field(26), map.end_code = field(27), map.start_stack = field(28);
  map.start_data = field(45), map.end_data = field(46), map.start_brk = field(47);
  map.arg_start = reinterpret_cast<uintptr_t>(area.start);
  map.arg_end = map.env_start = map.arg_start + area.title_size;
  map.env_end = map.env_start + area.variables_size;
  map.exe_fd = -1;
  map.brk = reinterpret_cast<uintptr_t>(sbrk(0));  // Last, since any allocation may move it.
  return prctl(PR_SET_MM, PR_SET_MM_MAP, &map, sizeof(map), 0) == 0;
}

// The setproctitle package finds the title by counting the interpreter's arguments back from the
// first variable, and compares the first of them. So there must be just as many words.
std::string AsArguments(std::vector<std::string> words) {
  int count = 0;
  wchar_t** arguments = nullptr;
  Py_GetArgcArgv(&count, &arguments);
  if (count > 0) arguments[0] = wcsdup(std::wstring(words[0].begin(), words[0].end()).c_str());
  std::string title = words[0];
  int index = 1;
  for (; index < static_cast<int>(words.size()) && title.size() < kLongestTitle; ++index) {
    title += (index < count ? '\0' : ' ') + words[index].substr(0, kLongestTitle - title.size());
  }
  return title.append(std::max(count - index, 0) + 1, '\0');
}

// The title must end where the variables begin, so it is cut or padded with spaces.
void SetTitle(const std::vector<std::string>& words) {
  Area& area = ShownArea();
  if (!area.start) return;
  std::string title = AsArguments(words);
  while (title.size() > area.title_size) title.erase(title.find_last_not_of('\0'), 1);
  title.insert(title.size() - 1, area.title_size - title.size(), ' ');
  Fill(area.start, area.title_size, title);
  program_invocation_short_name = area.start;
}

// Moves the variables to the heap, and blanks what /proc shows of them. Call it only before any
// library could hold a pointer to one.
void HideVariables() {
  Area& area = ShownArea();
  auto* kept = new std::string(Variables());
  UseVariablesAt(kept->data(), kept->size());
  Fill(area.variables(), area.variables_size, "");
}

void LookExecuted(const std::vector<std::string>& words) {
  std::string title = AsArguments(words), variables = Variables();
  Area& area = ShownArea();
  auto* image = new std::string(title + variables);
  if (Area moved{image->data(), title.size(), variables.size()}; Show(moved)) {
    area = moved;
    UseVariablesAt(area.variables(), variables.size());
  } else {
    HideVariables();
    Fill(area.variables(), area.variables_size, variables);
    if (variables.size() <= area.variables_size) UseVariablesAt(area.variables(), variables.size());
  }
  SetTitle(words);
}

}  // namespace

void BindProcessImage(py::module_& module) {
  module.def("_set_title", SetTitle, "words"_a);
  module.def("_hide_variables", HideVariables);
  module.def("_look_executed", LookExecuted, "words"_a);
}

}  // namespace pjrt_bridge::python
