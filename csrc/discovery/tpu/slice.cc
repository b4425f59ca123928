#include "discovery/tpu/slice.h"

#include "discovery/tpu/multislice.h"

namespace pjrt_bridge::internal {
namespace {

constexpr char kHostnames[] = "TPU_WORKER_HOSTNAMES";
constexpr char kDefaultMetadataAddress[] = "169.254.169.254";

// Empty unless every entry could be a host's name: Kaggle has put warning text in the variable.
std::vector<std::string> Hostnames(const Host& host) {
  std::vector<std::string> names = SplitList(Lower(host.Variable(kHostnames).value_or("")));
  for (std::string& name : names) {
    size_t colon = name.find(':');
    if (colon != name.npos && IsDigits(name.substr(colon + 1))) name.resize(colon);
    if (!IsHostName(name)) return {};
  }
  return names;
}

std::optional<Bounds> BoundsIn(const Host& host, const char* variable) {
  return Bounds::Parse(host.Variable(variable).value_or(""));
}

// The first of `variables` whose grid has the right size. Colab presets one that does not.
std::optional<Bounds> BoundsOfSize(const Host& host, std::initializer_list<const char*> variables,
                                   int64_t size) {
  for (const char* variable : variables) {
    std::optional<Bounds> bounds = BoundsIn(host, variable);
    if (bounds && bounds->size() == size) return bounds;
  }
  return std::nullopt;
}

// Planar slices double along y, then x: 1x2, 2x2, 2x4, 4x4.
Bounds PlanarHostBounds(int64_t host_count) {
  Bounds bounds;
  for (int axis = 1; bounds.size() < host_count; axis = 1 - axis) bounds.axes[axis] *= 2;
  return bounds;
}

StatusOr<Bounds> HostBounds(const Host& host, const TpuInventory& tpus, const TpuSlice& slice) {
  int64_t count = slice.hosts.size();
  auto bounds = BoundsOfSize(host, {"TPU_HOST_BOUNDS", "HOST_BOUNDS", "TPU_PROCESS_BOUNDS"}, count);
  if (auto topology = BoundsIn(host, "TPU_TOPOLOGY"); !bounds && topology) {
    bounds = topology->DividedBy(slice.chips_per_host);
  }
  if (!bounds && tpus.generation->planar && !host.Variable("TPU_HOST_BOUNDS")) {
    bounds = PlanarHostBounds(count);
  }
  if (bounds && bounds->size() == count) return *bounds;
  return InvalidArgumentError(
      StrCat(kHostnames, " lists ", count,
             " hosts, but neither TPU_HOST_BOUNDS nor TPU_TOPOLOGY describes a grid of that many."),
      "Set TPU_HOST_BOUNDS to the slice's topology divided by a host's, such as 1,1,4 on v4-32.");
}

// The hosts that a type such as "v4-32" implies. Its number counts cores, two to a chip, except on
// v5e and v6e.
int64_t HostsOfType(const Host& host, int chips_per_host) {
  std::vector<std::string> type =
      Split(Lower(host.Variable("TPU_ACCELERATOR_TYPE").value_or("")), '-');
  bool counts_chips = StartsWith(type[0], "v5l") || type[0] == "v5e" || type[0] == "v6e";
  return ParseInteger(type.back()).value_or(0) / (counts_chips ? 1 : 2) / chips_per_host;
}

StatusOr<TpuSlice> SliceFromVariables(const Host& host, const TpuInventory& tpus) {
  TpuSlice slice;
  int chips = tpus.chips.size();
  slice.chips_per_host = BoundsOfSize(host,
                                      {"TPU_CHIPS_PER_HOST_BOUNDS", "CHIPS_PER_HOST_BOUNDS",
                                       "TPU_CHIPS_PER_PROCESS_BOUNDS"},
                                      chips)
                             .value_or(*Bounds::OfChips(chips));
  std::vector<std::string> hosts = Hostnames(host);
  if (hosts.size() <= 1) {
    std::optional<Bounds> stated = BoundsIn(host, "TPU_HOST_BOUNDS");
    int64_t expected = stated ? stated->size() : HostsOfType(host, chips);
    if (!hosts.empty()) slice.name = hosts[0];
    if (expected <= 1) return slice;
    return InvalidArgumentError(
        StrCat(stated ? "TPU_HOST_BOUNDS" : "TPU_ACCELERATOR_TYPE", " describes ", expected,
               " hosts, but ", kHostnames, " lists ", hosts.size(), "."),
        StrCat("List every host of the slice in ", kHostnames,
               ", or set TPU_HOST_BOUNDS=1,1,1 to use this one alone."));
  }

  slice.name = hosts[0];
  slice.hosts = std::move(hosts);
  std::string id = host.Variable("TPU_WORKER_ID").value_or("");
  slice.host_index = ParseInteger(id).value_or(-1);
  if (slice.host_index < 0 || size_t(slice.host_index) >= slice.hosts.size()) {
    return InvalidArgumentError(
        StrCat("TPU_WORKER_ID=", Quoted(id), " is not the index of one of the ", slice.hosts.size(),
               " hosts in ", kHostnames, "."),
        "Set it to this host's position in that list, counting from 0.");
  }
  PJRT_BRIDGE_ASSIGN_OR_RETURN(slice.host_bounds, HostBounds(host, tpus, slice));
  return slice;
}

// Nothing if metadata may not be asked, or is not needed.
std::optional<std::string> MetadataAddress(const Host& host, const TpuInventory& tpus) {
  bool alone = tpus.chips.size() == 1 || BoundsOfSize(host, {"TPU_HOST_BOUNDS"}, 1);
  if (host.RawVariable(kSkipMetadata) || !Hostnames(host).empty() || alone) {
    return std::nullopt;
  }
  if (auto address = host.Variable("GCE_METADATA_HOST")) return address;
  if (host.described()) return std::nullopt;
  return kDefaultMetadataAddress;
}

}  // namespace

bool IsHostName(const std::string& text) {
  return !text.empty() &&
         text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-_") == text.npos;
}

StatusOr<TpuSlice> FindSlice(const Host& host, const TpuInventory& tpus) {
  std::optional<std::string> address = MetadataAddress(host, tpus);
  if (!address) return SliceFromVariables(host, tpus);

  StatusOr<EnvironmentChanges> metadata = QuerySliceMetadata(*address);
  if (metadata.ok()) {
    // What the user set of these overrides the machine's own.
    if (host.Variable("TPU_CHIPS_PER_HOST_BOUNDS")) metadata->erase("TPU_CHIPS_PER_HOST_BOUNDS");
    PJRT_BRIDGE_ASSIGN_OR_RETURN(TpuSlice slice, SliceFromVariables(host.With(*metadata), tpus));
    for (const char* variable : kMultisliceVariables) {
      if (!host.Variable(variable)) slice.multislice[variable] = (*metadata)[variable];
    }
    return slice;
  }
  if (metadata.status().code() != StatusCode::kNotFound) return metadata.status();
  PJRT_BRIDGE_ASSIGN_OR_RETURN(TpuSlice slice, SliceFromVariables(host, tpus));
  slice.warnings.push_back(
      StrCat(metadata.status().message(), " Taking this TPU host to be alone. Set ", kSkipMetadata,
             "=1 if it is; in a slice, set ", kHostnames, ", TPU_WORKER_ID and TPU_HOST_BOUNDS."));
  return slice;
}

}  // namespace pjrt_bridge::internal
