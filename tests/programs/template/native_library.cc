// Reads a variable when it is loaded, and writes a file when the process ends.
#include <cstdio>
#include <cstdlib>
#include <string>

namespace {

const std::string kSetting = std::getenv("NATIVE_SETTING") ? std::getenv("NATIVE_SETTING") : "";

struct Log {
  std::string path;
  ~Log() {
    if (!path.empty()) std::fclose(std::fopen(path.c_str(), "w"));
  }
} log_file;

}  // namespace

extern "C" const char* setting() { return kSetting.c_str(); }
extern "C" void write_at_exit(const char* path) { log_file.path = path; }
