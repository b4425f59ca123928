#include "base/lists.h"
#include "base/text.h"
#include "discovery/built_in.h"
#include "discovery/plugin_search.h"

namespace pjrt_bridge {
namespace {

constexpr const char* kReservedNames[] = {"auto", "cpu", "cuda", "tpu"};

bool IsValidName(const std::string& name) {
  return !name.empty() && name[0] >= 'a' && name[0] <= 'z' &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == name.npos;
}

Availability Describe(const Accelerator& accelerator, const Host& host) {
  StatusOr<Availability> probed = accelerator.Probe(host);
  Availability availability = probed.ok() ? *probed : Availability{};
  auto report = [&availability](const Status& status) {
    if (status.ok() || availability.problem) return;
    availability.problem = status.message();
    if (!status.hint().empty()) availability.hint = status.hint();
  };
  report(probed.status());
  StatusOr<std::string> plugin = internal::FindPlugin(accelerator, host);
  if (plugin.ok()) availability.plugin = *plugin;
  report(plugin.status());
  return availability;
}

}  // namespace

std::string internal::CanonicalName(const std::string& text) {
  std::string name = Lower(Trim(text));
  return name == "gpu" ? "cuda" : name;
}

struct AcceleratorRegistry::Entry {
  std::string name;
  std::shared_ptr<const Accelerator> accelerator;
  const Entry* older;
};

AcceleratorRegistry::AcceleratorRegistry() {
  for (auto& accelerator : {internal::MakeCpu(), internal::MakeCuda(), internal::MakeTpu()}) {
    Push(accelerator->name(), accelerator);
  }
}

AcceleratorRegistry::~AcceleratorRegistry() {
  for (const Entry* entry = newest_; entry != nullptr;) delete std::exchange(entry, entry->older);
}

AcceleratorRegistry& AcceleratorRegistry::Global() {
  static auto* const registry = new AcceleratorRegistry();
  return *registry;
}

void AcceleratorRegistry::Push(std::string name, std::shared_ptr<const Accelerator> accelerator) {
  auto* entry = new Entry{std::move(name), std::move(accelerator), newest_};
  while (!newest_.compare_exchange_weak(entry->older, entry)) {
  }
}

Status AcceleratorRegistry::Register(std::shared_ptr<const Accelerator> accelerator) {
  if (accelerator == nullptr) return InvalidArgumentError("Cannot register a null accelerator.");
  std::string name = internal::CanonicalName(accelerator->name());
  if (!IsValidName(name) || Contains(kReservedNames, name)) {
    return InvalidArgumentError(
        StrCat("Cannot register an accelerator named ", Quoted(accelerator->name()), "."),
        StrCat("Use a letter followed by letters, digits and underscores, and none of gpu, ",
               Join(kReservedNames, ", "), "."));
  }
  Push(std::move(name), std::move(accelerator));
  return OkStatus();
}

StatusOr<const Accelerator*> AcceleratorRegistry::Find(const std::string& name) const {
  std::string wanted = internal::CanonicalName(name);
  for (const Entry* entry = newest_; entry != nullptr; entry = entry->older) {
    if (entry->name == wanted) return entry->accelerator.get();
  }
  return InvalidArgumentError(StrCat("There is no accelerator named ", Quoted(name), "."),
                              StrCat("Use one of auto, ", Join(Names(), ", "), "."));
}

std::vector<std::string> AcceleratorRegistry::Names() const {
  std::vector<std::string> names;
  for (const Entry* entry = newest_; entry != nullptr; entry = entry->older) {
    if (!Contains(names, entry->name)) names.insert(names.begin(), entry->name);
  }
  return names;
}

StatusOr<const Accelerator*> AcceleratorRegistry::Detect(const Host& host) const {
  for (const char* name : {"tpu", "cuda"}) {
    const Accelerator* accelerator = *Find(name);
    PJRT_BRIDGE_ASSIGN_OR_RETURN(Availability availability, accelerator->Probe(host));
    if (availability.device_count > 0) return accelerator;
  }
  return Find("cpu");
}

Status RegisterAccelerator(std::shared_ptr<const Accelerator> accelerator) {
  return AcceleratorRegistry::Global().Register(std::move(accelerator));
}

std::map<std::string, Availability> Discover(const Host& host,
                                             const AcceleratorRegistry& registry) {
  std::map<std::string, Availability> found;
  for (const std::string& name : registry.Names()) {
    found[name] = Describe(**registry.Find(name), host);
  }
  return found;
}

}  // namespace pjrt_bridge
