#include <cstdlib>

#include "base/libraries.h"
#include "base/lists.h"
#include "base/text.h"
#include "discovery/holders.h"
#include "pjrt/cache_directory.h"
#include "pjrt/state.h"
#include "runtime/client_plan.h"

namespace pjrt_bridge::internal {
namespace {

// The one place where the core edits the environment, because libtpu takes its chips only from it.
class ScopedEnvironment {
 public:
  explicit ScopedEnvironment(const EnvironmentChanges& changes) {
    for (const auto& change : changes) {
      const char* old = std::getenv(change.first.c_str());
      saved_[change.first] = old == nullptr ? std::nullopt : std::optional<std::string>(old);
    }
    Apply(changes);
  }
  ~ScopedEnvironment() { Apply(saved_); }

 private:
  static void Apply(const EnvironmentChanges& changes) {
    for (const auto& [name, value] : changes) {
      value ? setenv(name.c_str(), value->c_str(), 1) : unsetenv(name.c_str());
    }
  }

  EnvironmentChanges saved_;
};

Status Explain(const ClientPlan& plan, const Status& failure) {
  std::string name = plan.accelerator->name();
  std::string words = StrCat("The ", name, " plugin (", plan.request.plugin,
                             ") could not make a client: ", failure.message());
  if (Status held = CheckNotHeld(plan.host, *plan.accelerator, plan.request.devices); !held.ok()) {
    return Status(held.code(), StrCat(held.message(), "\n", words), held.hint());
  }
  return plan.accelerator->ExplainClientFailure(
      Status(failure.code(), words, StrCat("Run `pjrt-bridge doctor --accelerator ", name, "`.")));
}

// A plugin reads its variables once, when it is loaded. Called under the runtime's lock.
Status CheckSameEnvironment(const Plugin* plugin, const ClientPlan& plan) {
  if (plan.accelerator->has_virtual_devices()) return OkStatus();
  static auto* const at_load = new std::map<const Plugin*, EnvironmentChanges>();
  if (at_load->emplace(plugin, plan.setup.environment).first->second == plan.setup.environment) {
    return OkStatus();
  }
  return FailedPreconditionError(
      StrCat("Cannot move to other ", plan.accelerator->name(),
             " devices: this process has loaded ", plugin->path(),
             ", which takes its devices only once."),
      "Restart the process, or use each set of devices in a launch of its own.");
}

// A plugin offers just the wanted devices, in ascending order, or else all that there are.
StatusOr<std::vector<Device>> TakeWanted(const std::vector<Device>& offered, ClientPlan& plan) {
  const std::vector<int>& wanted = plan.request.devices;
  if (offered.size() == wanted.size()) {
    std::vector<int> ranks;
    for (int index : wanted) {
      ranks.push_back(
          std::count_if(wanted.begin(), wanted.end(), [&](int other) { return other < index; }));
    }
    return Pick(offered, ranks);
  }
  std::string mismatch =
      StrCat("Expected ", Counted(wanted.size(), plan.accelerator->name() + " device"),
             ", but the plugin offers ", offered.size(), ".");
  if (!plan.exact && !offered.empty()) {
    if (plan.counted) plan.warnings.push_back(mismatch);
    return offered;
  }
  std::vector<Device> picked = Pick(offered, wanted);
  if (picked.size() == wanted.size()) return picked;
  return NotFoundError(mismatch, "Compare `pjrt-bridge devices` with what the driver reports.");
}

// The first processor's features and model, by x86's names and Arm's. Empty without its features.
std::string Processor(const Host& host) {
  std::string all = host.Read("/proc/cpuinfo"), first = all.substr(0, all.find("\n\n"));
  std::string fields = FieldOf(first, "flags") + FieldOf(first, "Features");
  if (fields.empty()) return "";
  for (const char* name : {"vendor_id", "cpu family", "model", "CPU implementer", "CPU part"}) {
    fields += "\n" + FieldOf(first, name);
  }
  return fields;
}

// Nothing, with a warning, where a cache was asked for and the client has to do without.
StatusOr<std::optional<CompileCache>> OpenCache(ClientPlan& plan) {
  if (plan.cache_dir.empty()) return std::optional<CompileCache>();
  auto do_without = [&](const char* why) {
    plan.warnings.push_back(StrCat("Cannot keep compiled programs in ", plan.cache_dir, ": ", why,
                                   ". Every program will be compiled anew."));
    return std::optional<CompileCache>();
  };
  // The processes of a distributed client may share out a compile. If one found the program in its
  // cache, the others would wait for it for ever.
  if (plan.store != nullptr) return do_without("a client with distributed=True keeps none");
  Status prepared = PrepareCacheDirectory(plan.cache_dir);
  if (prepared.code() == StatusCode::kResourceExhausted) return do_without("the disk is full");
  PJRT_BRIDGE_RETURN_IF_ERROR(prepared);
  std::string processor = Processor(plan.host);
  if (processor.empty()) return do_without("/proc/cpuinfo does not list the CPU's features");
  return std::optional(CompileCache(plan.cache_dir, plan.setup.options, processor));
}

}  // namespace

StatusOr<std::shared_ptr<Client>> OpenClient(ClientPlan& plan) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(std::optional<CompileCache> cache, OpenCache(plan));
  ScopedEnvironment environment(plan.setup.environment);
  for (const std::string& library : plan.setup.libraries) CanLoad(library);
  StatusOr<const Plugin*> loaded = Plugin::Load(plan.request.plugin);
  if (!loaded.ok()) return plan.accelerator->ExplainClientFailure(loaded.status());
  const Plugin* plugin = *loaded;
  PJRT_BRIDGE_RETURN_IF_ERROR(CheckSameEnvironment(plugin, plan));
  auto state =
      CreateClient(*plugin, plan.setup.options, plan.store, plan.setup.compiler, std::move(cache));
  if (plan.store != nullptr) PJRT_BRIDGE_RETURN_IF_ERROR(plan.store->Finish(state.ok()));
  if (!state.ok()) return Explain(plan, state.status());
  PJRT_BRIDGE_ASSIGN_OR_RETURN(std::vector<Device> devices,
                               TakeWanted(DevicesOf(*state, true), plan));
  return std::make_shared<Client>(*state, std::move(devices));
}

}  // namespace pjrt_bridge::internal
