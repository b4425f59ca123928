#include "discovery/outside.h"

#include "base/files.h"
#include "base/lists.h"
#include "base/text.h"
#include "discovery/built_in.h"
#include "discovery/node_options.h"

namespace pjrt_bridge::internal {
namespace {

std::atomic<const PackageSource*> package_source{nullptr};

// A bare plugin. Nothing but the plugin can count its devices, and discovery may not load it.
class Listed : public Accelerator {
 public:
  explicit Listed(std::string name) : name_(std::move(name)) {}

  std::string name() const override { return name_; }

  StatusOr<Availability> Probe(const Host& host) const override {
    PJRT_BRIDGE_RETURN_IF_ERROR(Read(host).status());
    Availability availability;
    availability.device_count = 1;
    availability.count_is_assumed = true;
    availability.problem =
        StrCat("Only its plugin can count the ", name_, " devices, so 1 is assumed.");
    availability.hint = "To launch on more, pass their number as devices. The doctor counts them.";
    return availability;
  }

  StatusOr<PluginSearch> PluginOn(const Host& host) const override {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(PluginFile file, Read(host));
    return PluginSearch{{}, {CanonicalPath(file.library)}, ""};
  }

  StatusOr<ClientSetup> SetUpClient(const Host& host, const ClientRequest& request) const override {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(PluginFile file, Read(host));
    ClientSetup setup;
    setup.options = std::move(file.options);
    SetNodeOptions(request, setup);
    return setup;
  }

 private:
  StatusOr<PluginFile> Read(const Host& host) const {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(auto listed, ListedPlugins(host));
    PluginFile file{listed[name_], {}};
    std::string named_by = kListedPlugins;
    if (std::filesystem::path(Lower(file.library)).extension() == ".json" && IsFile(file.library)) {
      const PackageSource* source = package_source;
      if (source == nullptr) {
        return Status(StatusCode::kUnimplemented,
                      StrCat("Cannot read ", file.library, ": only the Python package reads JSON."),
                      "Name the library itself, and pass its options in InitOptions.");
      }
      named_by = file.library;
      PJRT_BRIDGE_ASSIGN_OR_RETURN(file, source->ReadPluginFile(named_by));
    }
    if (IsFile(file.library)) return file;
    return NotFoundError(
        StrCat("There is no ", name_, " plugin at ", file.library, ", which ", named_by, " names."),
        "Correct the path.");
  }

  std::string name_;
};

}  // namespace

void SetPackageSource(const PackageSource* source) { package_source = source; }

StatusOr<std::vector<std::string>> InstalledNames() {
  const PackageSource* source = package_source;
  return source != nullptr ? source->Names() : std::vector<std::string>();
}

StatusOr<std::shared_ptr<const Accelerator>> LoadInstalled(const std::string& name) {
  return package_source.load()->Load(name);
}

StatusOr<std::map<std::string, std::string>> ListedPlugins(const Host& host) {
  std::map<std::string, std::string> listed;
  for (const std::string& entry : SplitList(host.Variable(kListedPlugins).value_or(""))) {
    size_t colon = std::min(entry.find(':'), entry.size());
    std::string name = CanonicalName(entry.substr(0, colon));
    std::string path = Trim(entry.substr(std::min(colon + 1, entry.size())));
    if (IsValidName(name) && !path.empty() && listed.emplace(name, path).first->second == path) {
      continue;
    }
    return InvalidArgumentError(
        StrCat("Cannot use the entry ", Quoted(entry), " of ", kListedPlugins, "."),
        "Write name:path,name:path. Give each name once, as a letter followed by letters, digits "
        "and underscores.");
  }
  return listed;
}

std::shared_ptr<const Accelerator> MakeListed(const std::string& name) {
  return std::make_shared<Listed>(name);
}

StatusOr<std::vector<std::string>> OutsideNames(const Host& host,
                                                const AcceleratorRegistry& registry) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(std::vector<std::string> offered, InstalledNames());
  PJRT_BRIDGE_ASSIGN_OR_RETURN(auto listed, ListedPlugins(host));
  for (const auto& entry : listed) offered.push_back(entry.first);
  std::vector<std::string> taken = registry.Names(), names;
  taken.insert(taken.end(), {"auto", "gpu"});
  for (const std::string& name : offered) {
    if (!Contains(taken, name) && !Contains(names, name)) names.push_back(name);
  }
  return names;
}

}  // namespace pjrt_bridge::internal
