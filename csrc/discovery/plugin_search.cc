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
  StatusOr<PluginSearch> search = accelerator.plugin();
  return search.ok() && NamingVariable(accelerator, *search, host);
}

StatusOr<std::string> FindPlugin(const Accelerator& accelerator, const Host& host) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(PluginSearch search, accelerator.plugin());
  if (auto variable = NamingVariable(accelerator, search, host)) {
    std::string path = *host.Variable(*variable);
    if (IsFile(path)) return path;
    return NotFoundError(StrCat("There is no ", accelerator.name(), " plugin at ", path, ", which ",
                                *variable, " names."),
                         StrCat("Correct or unset ", *variable, "."));
  }
  for (const std::string& path : search.paths) {
    if (StartsWith(path, "/") && IsFile(path)) return path;
    for (const std::string& root : host.plugin_roots()) {
      std::string candidate = std::filesystem::path(root) / path;
      if (IsFile(candidate)) return CanonicalPath(candidate);
    }
  }
  std::string looked = search.paths.empty()
                           ? ""
                           : StrCat(" Looked for ", Join(search.paths, " and "), " under ",
                                    Join(host.plugin_roots(), ", "), ".");
  std::string install = search.install_command.empty()
                            ? "Set "
                            : StrCat("Run `", search.install_command, "`, or set ");
  return NotFoundError(StrCat("The ", accelerator.name(), " plugin is not installed.", looked),
                       StrCat(install, PluginVariable(accelerator), " to the plugin's file."));
}

}  // namespace pjrt_bridge::internal
