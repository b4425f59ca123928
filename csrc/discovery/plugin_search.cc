#include "discovery/plugin_search.h"

#include "base/files.h"
#include "base/text.h"

namespace pjrt_bridge::internal {
namespace {

// The first variable that is set of those that name the plugin.
std::optional<std::string> NamingVariable(const Accelerator& accelerator,
                                          const PluginSearch& search, const Host& host) {
  if (host.Variable(PluginVariable(accelerator))) return PluginVariable(accelerator);
  for (const std::string& variable : search.variables) {
    if (host.Variable(variable)) return variable;
  }
  return std::nullopt;
}

}  // namespace

std::string PluginVariable(const Accelerator& accelerator) {
  return StrCat("PJRT_BRIDGE_", Upper(accelerator.name()), "_PLUGIN");
}

bool PluginIsNamed(const Accelerator& accelerator, const Host& host) {
  StatusOr<PluginSearch> search = accelerator.PluginOn(host);
  return search.ok() && NamingVariable(accelerator, *search, host);
}

std::optional<std::string> FindUnderRoots(const Host& host, const std::string& path) {
  for (const std::string& root : host.plugin_roots()) {
    std::string candidate = std::filesystem::path(root) / path;
    if (IsFile(candidate)) return candidate;
  }
  return std::nullopt;
}

bool IsInstalled(const Host& host, const std::string& package) {
  std::string prefix = Join(Split(package, '-'), "_") + "-";  // Of its .dist-info directory.
  for (const std::string& root : host.plugin_roots()) {
    for (const std::string& entry : Host({}, {}).List(root)) {
      if (StartsWith(entry, prefix)) return true;
    }
  }
  return false;
}

std::string TorchBuiltFor(const Host& host, const std::string& runtime) {
  std::string text = ReadFile(FindUnderRoots(host, "torch/version.py").value_or("")).value_or("");
  for (const std::string& line : Split(text, '\n')) {  // Such as: cuda: Optional[str] = '12.8'
    if (line.substr(0, line.find_first_of(" :=")) != runtime) continue;
    std::string version = Trim(Split(line, '=').back(), " '\"");
    return version == "None" ? "" : version;
  }
  return "";
}

StatusOr<std::string> FindPlugin(const Accelerator& accelerator, const Host& host) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(PluginSearch search, accelerator.PluginOn(host));
  if (auto variable = NamingVariable(accelerator, search, host)) {
    std::string path = *host.Variable(*variable);
    if (IsFile(path)) return path;
    return NotFoundError(StrCat("There is no ", accelerator.name(), " plugin at ", path, ", which ",
                                *variable, " names."),
                         StrCat("Correct or unset ", *variable, "."));
  }
  for (const std::string& path : search.paths) {
    if (StartsWith(path, "/") && IsFile(path)) return path;
    if (auto found = FindUnderRoots(host, path)) return CanonicalPath(*found);
  }
  std::string looked = search.paths.empty()
                           ? ""
                           : StrCat(" Looked for ", Join(search.paths, " and "), " under ",
                                    Join(host.plugin_roots(), ", "), ".");
  std::string install = search.install_command.empty()
                            ? "Set "
                            : StrCat("Run `", search.install_command, "`, or set ");
  return NotFoundError(
      StrCat("The ", accelerator.name(), " plugin is not installed.", looked),
      Trim(StrCat(install, PluginVariable(accelerator), " to the plugin's file. ", search.advice)));
}

}  // namespace pjrt_bridge::internal
