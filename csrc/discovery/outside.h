#pragma once

#include "pjrt_bridge/accelerator.h"

// Accelerators that are neither built in nor registered. They are looked for only when named.
namespace pjrt_bridge::internal {

inline constexpr char kListedPlugins[] = "PJRT_NAMES_AND_LIBRARY_PATHS";

struct PluginFile {
  std::string library;
  Options options;
};

// What only Python can look up. Its methods may be called from any thread.
class PackageSource {
 public:
  virtual ~PackageSource() = default;

  // The canonical names in the entry-point group pjrt_bridge.accelerators. Imports none of them.
  virtual StatusOr<std::vector<std::string>> Names() const = 0;
  virtual StatusOr<std::shared_ptr<const Accelerator>> Load(const std::string& name) const = 0;
  // A .json file with library_path and create_options.
  virtual StatusOr<PluginFile> ReadPluginFile(const std::string& path) const = 0;
};

// `source` must last as long as the process.
PJRT_BRIDGE_API void SetPackageSource(const PackageSource* source);

// Empty in a process without the Python module.
StatusOr<std::vector<std::string>> InstalledNames();
// `name` must be one of InstalledNames().
StatusOr<std::shared_ptr<const Accelerator>> LoadInstalled(const std::string& name);

// The entries of PJRT_NAMES_AND_LIBRARY_PATHS, "name:path,name:path", by canonical name.
StatusOr<std::map<std::string, std::string>> ListedPlugins(const Host& host);
// The accelerator for such an entry. It reads the entry afresh from each host that it is given.
std::shared_ptr<const Accelerator> MakeListed(const std::string& name);

// What installed packages and that variable offer, without the names that `registry` has.
PJRT_BRIDGE_API StatusOr<std::vector<std::string>> OutsideNames(
    const Host& host, const AcceleratorRegistry& registry);

// One entry of Discover(), for an accelerator of any origin. A failure becomes its problem.
PJRT_BRIDGE_API Availability DiscoverOne(const std::string& name, const Host& host,
                                         const AcceleratorRegistry& registry);

}  // namespace pjrt_bridge::internal
