#include "base/lists.h"
#include "base/text.h"
#include "discovery/built_in.h"
#include "discovery/outside.h"
#include "discovery/plugin_search.h"

namespace pjrt_bridge {
namespace {

// "rocm" and "xpu" are not reserved, so that a program that registers its own of that name works.
constexpr const char* kReservedNames[] = {"gpu", "auto", "cpu", "cuda", "tpu"};
// What "gpu" can mean, in order of preference.
constexpr const char* kGpuNames[] = {"cuda", "rocm", "xpu"};

// Intel's extension for OpenXLA is a bare plugin that its users list as "xpu". Such an entry takes
// the place of the built-in accelerator. Null if `name` is another, or has no entry.
StatusOr<const Accelerator*> ListedInstead(const std::string& name, const Host& host) {
  const Accelerator* none = nullptr;
  if (name != "xpu") return none;
  static const auto* const bare = new auto(internal::MakeListed(name));
  PJRT_BRIDGE_ASSIGN_OR_RETURN(auto listed, internal::ListedPlugins(host));
  return listed.count(name) ? bare->get() : none;
}

}  // namespace

std::string internal::CanonicalName(const std::string& text) { return Lower(Trim(text)); }

bool internal::IsValidName(const std::string& name) {
  return !name.empty() && name[0] >= 'a' && name[0] <= 'z' &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == name.npos;
}

bool internal::CanMean(const std::string& general, const std::string& specific) {
  return general == specific || (general == "gpu" && Contains(kGpuNames, specific));
}

struct AcceleratorRegistry::Entry {
  std::string name;
  Origin origin;
  std::shared_ptr<const Accelerator> accelerator;
  const Entry* older;
};

AcceleratorRegistry::AcceleratorRegistry() {
  using namespace internal;
  for (auto& accelerator : {MakeCpu(), MakeCuda(), MakeTpu(), MakeRocm(), MakeXpu()}) {
    Push(accelerator->name(), Origin::kBuiltIn, accelerator);
  }
}

AcceleratorRegistry::~AcceleratorRegistry() {
  for (const Entry* entry = newest_; entry != nullptr;) delete std::exchange(entry, entry->older);
}

AcceleratorRegistry& AcceleratorRegistry::Global() {
  static auto* const registry = new AcceleratorRegistry();
  return *registry;
}

auto AcceleratorRegistry::Push(std::string name, Origin origin,
                               std::shared_ptr<const Accelerator> accelerator) const
    -> const Entry* {
  auto* entry = new Entry{std::move(name), origin, std::move(accelerator), newest_};
  while (!newest_.compare_exchange_weak(entry->older, entry)) {
  }
  return entry;
}

auto AcceleratorRegistry::Newest(const std::string& name,
                                 std::initializer_list<Origin> origins) const -> const Entry* {
  const Entry* entry = newest_;
  while (entry != nullptr && (entry->name != name || !Contains(origins, entry->origin))) {
    entry = entry->older;
  }
  return entry;
}

Status AcceleratorRegistry::Register(std::shared_ptr<const Accelerator> accelerator) {
  if (accelerator == nullptr) return InvalidArgumentError("Cannot register a null accelerator.");
  std::string name = internal::CanonicalName(accelerator->name());
  if (!internal::IsValidName(name) || Contains(kReservedNames, name)) {
    return InvalidArgumentError(
        StrCat("Cannot register an accelerator named ", Quoted(accelerator->name()), "."),
        StrCat("Use a letter followed by letters, digits and underscores, and none of ",
               Join(kReservedNames, ", "), "."));
  }
  Push(std::move(name), Origin::kRegistered, std::move(accelerator));
  return OkStatus();
}

StatusOr<const Accelerator*> AcceleratorRegistry::Find(const std::string& name) const {
  const Entry* entry =
      Newest(internal::CanonicalName(name), {Origin::kBuiltIn, Origin::kRegistered});
  if (entry != nullptr) return entry->accelerator.get();
  return Find(name, Host::Current());
}

StatusOr<const Accelerator*> AcceleratorRegistry::Find(const std::string& name,
                                                       const Host& host) const {
  std::string wanted = internal::CanonicalName(name);
  if (wanted == "gpu") wanted = GpuOf(host)->name();
  const Entry* entry = Newest(wanted, {Origin::kBuiltIn, Origin::kRegistered});
  if (entry != nullptr && entry->origin == Origin::kBuiltIn) {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(const Accelerator* listed, ListedInstead(wanted, host));
    if (listed != nullptr) return listed;
  }
  if (entry == nullptr) entry = Newest(wanted, {Origin::kInstalled});
  if (entry != nullptr) return entry->accelerator.get();
  return LookUp(name, host);
}

StatusOr<const Accelerator*> AcceleratorRegistry::LookUp(const std::string& name,
                                                         const Host& host) const {
  using namespace internal;
  std::string wanted = CanonicalName(name);
  PJRT_BRIDGE_ASSIGN_OR_RETURN(std::vector<std::string> installed, InstalledNames());
  if (Contains(installed, wanted)) {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(auto accelerator, LoadInstalled(wanted));
    return Push(wanted, Origin::kInstalled, std::move(accelerator))->accelerator.get();
  }
  PJRT_BRIDGE_ASSIGN_OR_RETURN(std::vector<std::string> outside, OutsideNames(host, *this));
  if (Contains(outside, wanted)) {
    const Entry* entry = Newest(wanted, {Origin::kListed});
    return (entry ? entry : Push(wanted, Origin::kListed, MakeListed(wanted)))->accelerator.get();
  }
  std::vector<std::string> names = Names();
  names.insert(names.end(), outside.begin(), outside.end());
  return InvalidArgumentError(StrCat("There is no accelerator named ", Quoted(name), "."),
                              StrCat("Use one of auto, ", Join(names, ", "), "."));
}

// The kind of GPU that has a usable device. If none has, the one whose chips are present, so that
// the caller's error explains them. A processor's own graphics comes after both.
const Accelerator* AcceleratorRegistry::GpuOf(const Host& host) const {
  const Accelerator* best = nullptr;
  std::pair<bool, bool> best_merit;
  for (const char* name : kGpuNames) {
    const Accelerator* kind = Newest(name, {Origin::kBuiltIn})->accelerator.get();
    Availability found = *kind->Probe(host);
    std::pair merit(!found.chips.empty() && !found.only_by_name, found.device_count > 0);
    if (best != nullptr && merit <= best_merit) continue;
    best = kind;
    best_merit = merit;
  }
  return best;
}

std::vector<std::string> AcceleratorRegistry::Names() const {
  std::vector<std::string> names;
  for (const Entry* entry = newest_; entry != nullptr; entry = entry->older) {
    bool outside = entry->origin == Origin::kInstalled || entry->origin == Origin::kListed;
    if (!outside && !Contains(names, entry->name)) names.insert(names.begin(), entry->name);
  }
  return names;
}

StatusOr<const Accelerator*> AcceleratorRegistry::Detect(
    const Host& host, std::vector<std::string>* passed_over) const {
  for (const char* name : {"tpu", "cuda", "rocm", "xpu"}) {
    const Accelerator* accelerator = Newest(name, {Origin::kBuiltIn})->accelerator.get();
    PJRT_BRIDGE_ASSIGN_OR_RETURN(Availability found, accelerator->Probe(host));
    if (found.only_by_name) continue;
    if (auto named = Find(name, host); named.ok() && *named != accelerator) {
      if (passed_over != nullptr && found.device_count > 0) {
        passed_over->push_back(StrCat("your own accelerator has replaced the built-in ", name,
                                      ", and is used only if you name it."));
      }
      continue;
    }
    if (found.device_count > 0) return accelerator;
    if (passed_over == nullptr || found.chips.empty() || found.hidden_by_choice) continue;
    passed_over->push_back(Trim(StrCat("this host's ", name, " devices cannot be used. ",
                                       found.problem.value_or(""), " ", found.hint.value_or(""))));
  }
  return Find("cpu");
}

Status RegisterAccelerator(std::shared_ptr<const Accelerator> accelerator) {
  return AcceleratorRegistry::Global().Register(std::move(accelerator));
}

Availability internal::DiscoverOne(const std::string& name, const Host& host,
                                   const AcceleratorRegistry& registry) {
  StatusOr<const Accelerator*> accelerator = registry.Find(name, host);
  StatusOr<Availability> probed =
      accelerator.ok() ? (*accelerator)->Probe(host) : accelerator.status();
  Availability availability = probed.ok() ? *probed : Availability{};
  availability.Report(probed.status());
  if (!accelerator.ok()) return availability;
  StatusOr<std::string> plugin = FindPlugin(**accelerator, host);
  if (plugin.ok()) availability.plugin = *plugin;
  availability.Report(plugin.ok() ? (*accelerator)->CheckPlugin(host, *plugin) : plugin.status());
  return availability;
}

std::map<std::string, Availability> Discover(const Host& host,
                                             const AcceleratorRegistry& registry) {
  std::map<std::string, Availability> found;
  for (const std::string& name : registry.Names()) {
    found[name] = internal::DiscoverOne(name, host, registry);
  }
  return found;
}

}  // namespace pjrt_bridge
