#include "base/lists.h"
#include "base/published.h"
#include "base/text.h"
#include "discovery/built_in.h"
#include "discovery/request.h"
#include "discovery/variables.h"

namespace pjrt_bridge {
namespace internal {
namespace {

// What this host offers besides `refused`, real hardware first.
std::string Alternatives(const std::string& refused, const Host& host,
                         const AcceleratorRegistry& registry) {
  std::vector<std::string> offers;
  std::vector<std::string> names = registry.Names();
  for (auto name = names.rbegin(); name != names.rend(); ++name) {
    if (*name == refused) continue;
    const Accelerator& accelerator = **registry.Find(*name);
    StatusOr<Availability> found = accelerator.Probe(host);
    if (!found.ok() || found->device_count == 0) continue;
    std::string count = StrCat(" (", Counted(found->device_count, "device"), ")");
    offers.push_back(
        StrCat("accelerator=\"", *name, "\"", accelerator.has_virtual_devices() ? "" : count));
  }
  return StrCat("This host can run ", Join(offers, " or "), ".");
}

std::string Sentences(const std::string& first, const std::optional<std::string>& second) {
  return second ? StrCat(first, " ", *second) : first;
}

Status TooFew(const Request& request, const std::vector<int>& devices, const std::string& name,
              const Availability& availability) {
  int count = availability.device_count;
  bool listed = request.devices.kind == DeviceRequest::Kind::kIndices;
  std::string asked =
      listed ? StrCat(name, " device ", *std::max_element(devices.begin(), devices.end()))
             : Counted(devices.size(), name + " device");
  std::string remedy = listed                  ? StrCat("Pass indices from 0 to ", count - 1)
                       : request.process_count ? StrCat("Ask for fewer processes")
                                               : StrCat("Pass devices=", count);
  return NotFoundError(
      Sentences(StrCat("Cannot use ", asked, ": this host has ", count, " usable."),
                availability.problem),
      Sentences(StrCat(remedy, ", or leave the count to devices=\"auto\"."), availability.hint));
}

StatusOr<std::vector<int>> WantedDevices(const Request& request, const Accelerator& accelerator,
                                         const Availability& availability, int per_process,
                                         const Host& host) {
  if (request.devices.is_explicit()) return request.devices.indices;
  if (request.devices.kind == DeviceRequest::Kind::kAll) return Iota(availability.device_count);
  if (request.process_count) {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(int count,
                                 ParseDeviceCount("nprocs times devices_per_process",
                                                  StrCat(*request.process_count * per_process)));
    return Iota(count);
  }
  PJRT_BRIDGE_ASSIGN_OR_RETURN(int count, accelerator.AutoDeviceCount(host, availability));
  return Iota(accelerator.has_virtual_devices() ? std::max(count, per_process) : count);
}

}  // namespace

StatusOr<Request> ParseRequest(const std::string& accelerator, const std::string& devices,
                               const AcceleratorRegistry& registry, const Host* host) {
  auto find = [&](const std::string& name) {
    if (host != nullptr) return registry.Find(name, *host);
    // Only the environment can say whether a bare plugin has taken this name.
    return CanonicalName(name) == "xpu" ? registry.Find(name, Host::Current())
                                        : registry.Find(name);
  };
  Request request;
  std::string name = CanonicalName(accelerator);
  if (name != "auto") {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(request.accelerator, find(accelerator));
  }
  PJRT_BRIDGE_ASSIGN_OR_RETURN(request.devices, ParseDevices(devices));
  if (request.devices.accelerator.empty() || CanMean(request.devices.accelerator, name)) {
    return request;
  }

  PJRT_BRIDGE_ASSIGN_OR_RETURN(const Accelerator* named, find(request.devices.accelerator));
  if (request.accelerator != nullptr && !CanMean(name, request.devices.accelerator)) {
    return InvalidArgumentError(
        StrCat("Cannot use accelerator=\"", request.accelerator->name(), "\" with ", named->name(),
               " devices (", Quoted(Trim(devices)), ")."),
        StrCat("Pass accelerator=\"", named->name(), "\", or give the devices as plain indices."));
  }
  request.accelerator = named;
  return request;
}

StatusOr<Choice> Choose(const Request& request, const Host& host,
                        const AcceleratorRegistry& registry) {
  if (request.accelerator != nullptr) return Choice{request.accelerator, false, ""};
  std::string variable = host.Variable("PJRT_DEVICE").value_or("auto");
  if (CanonicalName(variable) == "auto") {
    std::vector<std::string> passed_over;
    PJRT_BRIDGE_ASSIGN_OR_RETURN(const Accelerator* detected, registry.Detect(host, &passed_over));
    if (passed_over.empty()) return Choice{detected, true, ""};
    std::string name = detected->name();
    return Choice{
        detected, true, "",
        StrCat("Using ", name, ", because ", Join(passed_over, " Also, "), " If you mean ", name,
               ", pass accelerator=\"", name, "\" or set PJRT_DEVICE=", Upper(name), ".")};
  }
  StatusOr<const Accelerator*> named = registry.Find(variable, host);
  if (!named.ok()) {
    return Status(
        named.status().code(),
        StrCat("Cannot use PJRT_DEVICE=", Quoted(variable), ". ", named.status().message()),
        named.status().hint());
  }
  return Choice{*named, host.Variable(kDetectedDevice) == variable, ", which PJRT_DEVICE asks for"};
}

std::optional<std::string> IfNews(const std::string& warning, const Host& host) {
  static Published<std::string> last;
  if (warning.empty()) return std::nullopt;
  const std::string* before = last.Get();
  return last.Set(host.Locate("/") + warning) == before ? std::nullopt : std::optional(warning);
}

std::optional<std::string> DetectionWarning(const std::string& accelerator,
                                            const std::string& devices, const Host& host) {
  const AcceleratorRegistry& registry = AcceleratorRegistry::Global();
  StatusOr<Request> request = ParseRequest(accelerator, devices, registry, &host);
  StatusOr<Choice> choice = request.ok() ? Choose(*request, host, registry) : request.status();
  return choice.ok() ? IfNews(choice->warning, host) : std::nullopt;
}

StatusOr<Selection> Select(const Request& request, const Choice& choice, const Host& host,
                           const AcceleratorRegistry& registry) {
  const Accelerator& accelerator = *choice.accelerator;
  Selection selection;
  selection.accelerator = CanonicalName(accelerator.name());
  const std::string& name = selection.accelerator;

  PJRT_BRIDGE_ASSIGN_OR_RETURN(Availability availability, accelerator.Probe(host));
  if (availability.device_count <= 0) {
    return NotFoundError(StrCat("Cannot use ", name, choice.origin, ". ",
                                availability.problem.value_or("This host has no such device.")),
                         Sentences(Alternatives(name, host, registry), availability.hint));
  }
  availability.device_count = std::min(availability.device_count, kMaxDevices);

  int per_process = request.devices_per_process.value_or(accelerator.DevicesPerProcess(host));
  PJRT_BRIDGE_ASSIGN_OR_RETURN(
      selection.devices, WantedDevices(request, accelerator, availability, per_process, host));
  int count = selection.devices.size();
  if (request.process_count && *request.process_count * per_process != count) {
    return InvalidArgumentError(
        StrCat("nprocs=", *request.process_count, " with ", Counted(per_process, "device"),
               " per process disagrees with devices, which selects ", count, "."),
        "Pass only one of nprocs and devices.");
  }
  auto missing = [&](int index) { return index >= availability.device_count; };
  if (!accelerator.has_virtual_devices() && !availability.count_is_assumed &&
      std::any_of(selection.devices.begin(), selection.devices.end(), missing)) {
    return TooFew(request, selection.devices, name, availability);
  }

  selection.devices_per_process = per_process;
  selection.process_count = count / per_process;
  PJRT_BRIDGE_RETURN_IF_ERROR(accelerator.CheckSelection(host, selection));
  if (count == 0 || count % per_process != 0) {
    return InvalidArgumentError(StrCat("Cannot share ", Counted(count, name + " device"),
                                       " among processes of ", per_process, " each."),
                                "Make the number of devices a multiple of devices_per_process.");
  }
  return selection;
}

}  // namespace internal

StatusOr<Selection> Resolve(const std::string& accelerator, const std::string& devices,
                            const Host& host, const AcceleratorRegistry& registry) {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(auto request,
                               internal::ParseRequest(accelerator, devices, registry, &host));
  PJRT_BRIDGE_ASSIGN_OR_RETURN(auto choice, internal::Choose(request, host, registry));
  return internal::Select(request, choice, host, registry);
}

}  // namespace pjrt_bridge
