#include "discovery/holders.h"

#include <fnmatch.h>
#include <unistd.h>

#include "base/lists.h"
#include "base/text.h"
#include "discovery/variables.h"

namespace pjrt_bridge::internal {
namespace {

// Reads the links through `viewer`, and names their targets as `host` does.
void AddOpenFiles(const Host& viewer, const std::string& pid, const Host& host,
                  std::vector<std::string>& files) {
  std::string directory = StrCat("/proc/", pid, "/fd/");
  std::string root = host.Locate("/");
  for (const std::string& descriptor : viewer.List(directory)) {
    std::string file = viewer.ReadLink(directory + descriptor);
    files.push_back(StartsWith(file, root) ? file.substr(root.size() - 1) : file);
  }
}

std::string CommandOf(const Host& host, const std::string& pid) {
  std::vector<std::string> words = Split(host.Read(StrCat("/proc/", pid, "/cmdline")), '\0');
  if (words[0].empty()) return host.Read(StrCat("/proc/", pid, "/comm"));
  for (size_t index = 1; index < words.size(); ++index) {
    const std::string& word = words[index];
    bool is_script = word.size() > 3 && word.rfind(".py") == word.size() - 3 && word[0] != '-';
    if (is_script) return StrCat(words[0], " ", word);
    if (words[index - 1] == "-m") return StrCat(words[0], " -m ", word);
  }
  return words[0];
}

}  // namespace

std::vector<std::string> OwnOpenFiles(const Host& host) {
  std::vector<std::string> files;
  AddOpenFiles(Host({}, {}), "self", host, files);
  if (host.described()) AddOpenFiles(host, StrCat(getpid()), host, files);
  return files;
}

bool MatchesAny(const std::vector<std::string>& patterns, const std::string& path) {
  return std::any_of(patterns.begin(), patterns.end(), [&path](const std::string& pattern) {
    return fnmatch(pattern.c_str(), path.c_str(), 0) == 0;
  });
}

std::optional<std::string> OwnOpenDriverNode(const Host& host,
                                             const AcceleratorRegistry& registry) {
  std::vector<std::string> named = SplitList(host.Variable(kDriverNodes).value_or(""), '\n');
  std::vector<std::string> names = registry.Names();
  for (const std::string& file : OwnOpenFiles(host)) {
    auto owns = [&](const std::string& name) { return (*registry.Find(name))->IsDriverNode(file); };
    if (MatchesAny(named, file) || std::any_of(names.begin(), names.end(), owns)) return file;
  }
  return std::nullopt;
}

std::vector<Holder> FindHolders(const Host& host, const Accelerator& accelerator) {
  std::vector<Holder> holders;
  for (const std::string& name : host.List("/proc")) {
    std::optional<int> pid = ParseInteger(name);
    if (!pid || *pid == getpid()) continue;
    std::vector<std::string> files;
    AddOpenFiles(host, name, host, files);
    for (const std::string& file : files) {
      if (accelerator.IsDriverNode(file)) holders.push_back({*pid, CommandOf(host, name), file});
    }
  }
  return holders;
}

Status CheckNotHeld(const Host& host, const Accelerator& accelerator,
                    const std::vector<int>& devices) {
  std::vector<std::string> nodes = accelerator.ExclusiveNodes(host, devices);
  if (nodes.empty()) return OkStatus();
  for (const Holder& holder : FindHolders(host, accelerator)) {
    if (!Contains(nodes, holder.node)) continue;
    return UnavailableError(
        StrCat("The ", accelerator.name(), " device ", holder.node, " is held by process ",
               holder.pid, " (", holder.command, "), and only one process can use it."),
        StrCat("Wait for that process, end it with `kill ", holder.pid,
               "`, or select other devices."));
  }
  return OkStatus();
}

}  // namespace pjrt_bridge::internal
