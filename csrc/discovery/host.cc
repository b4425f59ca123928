#include "pjrt_bridge/host.h"

#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files.h"
#include "base/text.h"

namespace pjrt_bridge {
namespace {

namespace fs = std::filesystem;

// The core's directory, and two levels up, which in a wheel is site-packages.
std::vector<std::string> RootsBesideCore() {
  Dl_info info;
  if (dladdr(reinterpret_cast<void*>(&RootsBesideCore), &info) == 0) return {};
  fs::path directory = fs::path(CanonicalPath(info.dli_fname)).parent_path();
  return {directory, directory.parent_path().parent_path()};
}

}  // namespace

Host::Host(std::map<std::string, std::string> variables, std::vector<std::string> plugin_roots)
    : variables_(std::move(variables)), plugin_roots_(std::move(plugin_roots)) {
  if (auto sysroot = Variable("PJRT_BRIDGE_SYSROOT")) sysroot_ = CanonicalPath(*sysroot);
}

Host Host::Current() { return Current(RootsBesideCore()); }

Host Host::Current(std::vector<std::string> plugin_roots) {
  std::map<std::string, std::string> variables;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    std::string_view text = *entry;
    size_t equals = text.find('=');
    if (equals != text.npos) variables.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return Host(std::move(variables), std::move(plugin_roots));
}

Host Host::With(const EnvironmentChanges& changes) const {
  std::map<std::string, std::string> variables = variables_;
  for (const auto& [name, value] : changes) {
    if (value) {
      variables[name] = *value;
    } else {
      variables.erase(name);
    }
  }
  return Host(std::move(variables), plugin_roots_);
}

std::optional<std::string> Host::RawVariable(const std::string& name) const {
  auto found = variables_.find(name);
  if (found == variables_.end()) return std::nullopt;
  return found->second;
}

std::optional<std::string> Host::Variable(const std::string& name) const {
  std::string value = Trim(RawVariable(name).value_or(""));
  if (value.empty()) return std::nullopt;
  return value;
}

std::string Host::Read(const std::string& path) const {
  return Trim(ReadFile(Locate(path)).value_or(""));
}

std::string Host::ReadLink(const std::string& path) const {
  std::error_code ignored;
  return fs::read_symlink(Locate(path), ignored);
}

std::vector<std::string> Host::List(const std::string& path) const {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(Locate(path), error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  std::sort(names.begin(), names.end());
  return names;
}

bool Host::Exists(const std::string& path) const { return access(Locate(path).c_str(), F_OK) == 0; }

bool Host::MayOpen(const std::string& path) const {
  std::string file = Locate(path);
  struct stat status;
  // Root passes access() whatever the mode. So that root too can describe a host with a forbidden
  // node, one that nobody may read or write counts as forbidden there.
  if (described() && stat(file.c_str(), &status) == 0 && (status.st_mode & 0666) == 0) return false;
  return access(file.c_str(), R_OK | W_OK) == 0;
}

}  // namespace pjrt_bridge
