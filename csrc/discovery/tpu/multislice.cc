#include "discovery/tpu/multislice.h"

#include "base/text.h"
#include "discovery/tpu/mesh.h"
#include "discovery/tpu/torch_tpu.h"
#include "discovery/variables.h"

namespace pjrt_bridge::internal {
namespace {

constexpr int kDefaultPort = 8080, kLastPort = 65535;
constexpr int kMostSlices = 1024;

Status Incomplete(const std::string& problem) {
  return InvalidArgumentError(
      problem, StrCat("On every host of a job of several TPU slices, set ", kSliceCount, ", ",
                      kSliceIndex, " (from 0) and ", kCoordinator, " (the first host of slice 0). ",
                      "To run each slice as a job of its own, set ", kSliceCount, "=1."));
}

StatusOr<int> NumberIn(const Host& host, const char* name, int least, int most) {
  std::optional<std::string> text = host.Variable(name);
  if (!text) return Incomplete(StrCat(kSliceCount, " is above 1, but ", name, " is not set."));
  std::optional<int> number = ParseInteger(*text);
  if (number && *number >= least && *number <= most) return *number;
  return Incomplete(
      StrCat(name, "=", Quoted(*text), " must be a whole number from ", least, " to ", most, "."));
}

struct Coordinator {
  std::string host;
  int port = kDefaultPort;  // That of each host's first process, too.
};

StatusOr<Coordinator> FindCoordinator(const Host& host) {
  std::optional<std::string> address = host.Variable(kCoordinator);
  if (!address) {
    return Incomplete(StrCat(kSliceCount, " is above 1, but ", kCoordinator, " is not set."));
  }
  std::vector<std::string> parts = Split(Lower(*address), ':');
  Coordinator coordinator{parts[0]};
  if (parts.size() == 2) coordinator.port = ParseInteger(parts[1]).value_or(0);
  if (parts.size() > 2 || !IsHostName(parts[0]) || coordinator.port < 1 ||
      coordinator.port > kLastPort) {
    return Incomplete(StrCat(kCoordinator, "=", Quoted(*address),
                             " must be a host's name or IPv4 address, with or without :PORT."));
  }
  if (parts.size() == 1 && host.Variable(kMegascalePort)) {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(coordinator.port, NumberIn(host, kMegascalePort, 1, kLastPort));
  }
  return coordinator;
}

// Rank 0 serves the others at the coordinator's address, so must run there. Only a name that is in
// this slice's list can be judged.
Status CheckIsFirstHost(const std::string& coordinator, const TpuSlice& slice, int slice_index) {
  std::vector<std::string> hosts = slice.hosts;
  hosts[0] = slice.name;
  auto found = std::find(hosts.begin(), hosts.end(), coordinator);
  bool is_loopback = coordinator == "localhost" || StartsWith(coordinator, "127.");
  if (found == hosts.end() || is_loopback) return OkStatus();
  if (found == hosts.begin() && slice_index == 0) return OkStatus();
  return Incomplete(StrCat(kCoordinator, " names ", coordinator, ", which is host ",
                           found - hosts.begin(), " of slice ", slice_index,
                           ", and not the job's first."));
}

// Each process takes two ports, from `base` up.
Status CheckPorts(int base, int processes) {
  int last = base + 2 * processes - 1;
  if (last <= kLastPort && (last < kFirstMeshPort || base >= kFirstMeshPort + processes)) {
    return OkStatus();
  }
  return InvalidArgumentError(
      StrCat("Cannot connect the TPU slices on ports ", base, " to ", last,
             ": each slice uses ports ", kFirstMeshPort, " to ", kFirstMeshPort + processes - 1,
             " itself, and there is none above ", kLastPort, "."),
      StrCat("Give another port in ", kCoordinator, ", such as ", kDefaultPort, "."));
}

StatusOr<int> SliceCount(const Host& host) {
  if (!host.Variable(kSliceCount) || host.RawVariable(kSkipMegascale)) return 1;
  return NumberIn(host, kSliceCount, 1, kMostSlices);
}

// For a job that runs without the other slices. Unless it is told so, libtpu waits for the
// coordinator, which cloud metadata may name.
EnvironmentChanges WithoutOtherSlices(const Host& host) {
  EnvironmentChanges changes = {{kSkipMegascale, "true"}};
  if (!host.Variable(kSliceCount)) return changes;
  // JAX counts slices by these. Were they removed, it would take them from cloud metadata.
  changes.insert({{kSliceCount, "1"}, {kSliceIndex, "0"}, {kCoordinator, std::nullopt}});
  return changes;
}

}  // namespace

void LeaveSlices(const Host& host, WorkerLayout& layout) {
  layout.shared_environment.merge(WithoutOtherSlices(host));
  StatusOr<int> count = SliceCount(host);
  if (count.ok() && *count == 1) return;
  layout.warnings.push_back(
      StrCat(kSliceCount, " describes several TPU slices, but this job uses only some of this ",
             "host's chips, so it runs alone. Use them all to join the others, or set ",
             kSliceCount, "=1."));
}

Status ConnectSlices(const Host& given, const TpuGeneration& generation, const TpuSlice& slice,
                     WorkerLayout& layout) {
  Host host = given.With(slice.multislice);
  EnvironmentChanges& shared = layout.shared_environment;
  PJRT_BRIDGE_ASSIGN_OR_RETURN(layout.slice_count, SliceCount(host));
  if (layout.slice_count == 1) {
    if (host.Variable(kSliceCount)) shared.merge(WithoutOtherSlices(host));
    return OkStatus();
  }
  PJRT_BRIDGE_ASSIGN_OR_RETURN(layout.slice_index,
                               NumberIn(host, kSliceIndex, 0, layout.slice_count - 1));
  PJRT_BRIDGE_ASSIGN_OR_RETURN(Coordinator coordinator, FindCoordinator(host));
  PJRT_BRIDGE_RETURN_IF_ERROR(CheckIsFirstHost(coordinator.host, slice, layout.slice_index));
  if (coordinator.port != kDefaultPort && TorchTpuIgnoresMegascalePort(host)) {
    layout.warnings.push_back(StrCat("The TPU slices meet on port ", kDefaultPort, ", not ",
                                     coordinator.port, ": this TorchTPU can use no other."));
    coordinator.port = kDefaultPort;
  }
  PJRT_BRIDGE_RETURN_IF_ERROR(CheckPorts(coordinator.port, layout.workers.size()));

  layout.first_host = coordinator.host;
  shared[kSliceCount] = StrCat(layout.slice_count);
  shared[kSliceIndex] = StrCat(layout.slice_index);
  Bounds chips = slice.host_bounds * slice.chips_per_host;
  shared[kSliceShape] =
      StrCat(layout.slice_count, "*", generation.name, ":", Join(chips.axes, "x"), " ", slice.name);
  // To an address without a port, libtpu would add each process's own.
  shared[kCoordinator] = StrCat(coordinator.host, ":", coordinator.port);
  // TorchTPU sets this once it has a client. A join restores the plan's variables when it ends, so
  // naming this one here undoes that.
  shared[kSkipMegascale] = std::nullopt;
  int port = coordinator.port;
  for (WorkerLayout::Worker& worker : layout.workers) {
    worker.environment[kMegascalePort] = StrCat(port++);
    worker.environment["MEGASCALE_DEBUG_PORT"] = StrCat(port++);
  }
  return OkStatus();
}

}  // namespace pjrt_bridge::internal
