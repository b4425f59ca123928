// Here NotFound means that the host does not say, which costs only the binding.
#include "discovery/numa.h"

#include <climits>

#include "base/lists.h"
#include "base/text.h"
#include "discovery/cores.h"

namespace pjrt_bridge::internal {
namespace {

using Cpus = std::set<int>;

constexpr const char* kModes[] = {"node", "socket", "exclusive", "core-complex"};
constexpr char kNodes[] = "/sys/devices/system/node";

std::string CpuPath(int cpu, const std::string& rest) {
  return StrCat("/sys/devices/system/cpu/cpu", cpu, "/", rest);
}

// The number that a file begins with, which for a list of CPUs is the lowest.
StatusOr<int> FirstNumber(const Host& host, const std::string& path) {
  std::string text = host.Read(path);
  if (auto number = ParseInteger(text.substr(0, text.find_first_of(",-", 1)))) return *number;
  return NotFoundError(StrCat("this host has no readable ", path, "."));
}

// Each of these gives a number that a CPU has in common with the others of its group.
StatusOr<int> SocketOf(const Host& host, int cpu) {
  return FirstNumber(host, CpuPath(cpu, "topology/physical_package_id"));
}

StatusOr<int> CoreOf(const Host& host, int cpu) {
  return FirstNumber(host, CpuPath(cpu, "topology/thread_siblings_list"));
}

StatusOr<int> LastCacheOf(const Host& host, int cpu) {
  std::string last = "index0";
  int highest = 0;
  for (const std::string& cache : host.List(CpuPath(cpu, "cache"))) {
    std::string directory = CpuPath(cpu, "cache/" + cache);
    int level = ParseInteger(host.Read(directory + "/level")).value_or(0);
    if (level <= highest || host.Read(directory + "/type") == "Instruction") continue;
    highest = level;
    last = cache;
  }
  return FirstNumber(host, CpuPath(cpu, StrCat("cache/", last, "/shared_cpu_list")));
}

// A host's NUMA nodes, and the devices on them.
class Topology {
 public:
  Topology(const Host& host, DeviceMap devices, std::string accelerator)
      : host_(host),
        devices_(std::move(devices)),
        accelerator_(std::move(accelerator)),
        allowed_(AllowedCpus(host)) {
    for (const std::string& name : host.List(kNodes)) {
      std::optional<int> node = NumberAfter("node", name);
      Cpus cpus = ParseCpuList(host.Read(StrCat(kNodes, "/", name, "/cpulist")));
      if (node && !cpus.empty()) nodes_[*node] = cpus;
    }
  }

  StatusOr<Cpus> CpusFor(NumaMode mode, size_t index) const {
    if (nodes_.empty()) return NotFoundError(StrCat("this host lists no CPUs in ", kNodes, "."));
    std::string label = StrCat(accelerator_, " device ", index);
    std::optional<int> node;
    if (index < devices_.visible.size()) node = NodeOf(devices_.visible[index]);
    if (!node) {
      return NotFoundError(StrCat("the NUMA node of ", label,
                                  " is not known: that takes its PCI address, and a ",
                                  "numa_node file for it in /sys/bus/pci/devices."));
    }
    Cpus cpus = AllowedOn(*node);
    if (mode == NumaMode::kSocket) {
      PJRT_BRIDGE_ASSIGN_OR_RETURN(cpus, AllowedOnSocketOf(*node));
    }
    if (cpus.empty()) {
      return FailedPreconditionError(StrCat(label, " is on NUMA node ", *node,
                                            ", and this process may use none of the CPUs there."),
                                     "Ask the scheduler or taskset for CPUs of that node, select "
                                     "other devices, or leave numa_binding out.");
    }
    if (mode == NumaMode::kNode || mode == NumaMode::kSocket) return cpus;
    auto [place, count] = PlaceOnNode(devices_.visible[index], *node);
    return mode == NumaMode::kExclusive ? OwnCores(cpus, place, count, *node)
                                        : CoreComplex(cpus, place);
  }

  // Whether the device could be on any of several nodes, and its firmware names none.
  bool IsGuessed(int index) const {
    return nodes_.size() > 1 && StatedNode(devices_.visible[index]) == -1;
  }

 private:
  std::optional<int> StatedNode(const DeviceMap::Entry& device) const {
    return ParseInteger(host_.Read(StrCat("/sys/bus/pci/devices/", device.address, "/numa_node")));
  }

  // For a device on a node that is only memory, the nearest node that has CPUs.
  std::optional<int> NodeOf(const DeviceMap::Entry& device) const {
    if (nodes_.size() == 1) return nodes_.begin()->first;
    std::optional<int> stated = StatedNode(device);
    if (!stated) return std::nullopt;
    if (*stated < 0) return nodes_.begin()->first;
    if (nodes_.count(*stated)) return stated;
    std::vector<std::string> distances =
        Split(host_.Read(StrCat(kNodes, "/node", *stated, "/distance")), ' ');
    std::optional<int> nearest;
    int least = INT_MAX;
    size_t column = 0;
    for (int node : ParseCpuList(host_.Read(StrCat(kNodes, "/online")))) {
      if (column == distances.size()) break;
      int distance = ParseInteger(distances[column++]).value_or(INT_MAX);
      if (!nodes_.count(node) || distance >= least) continue;
      least = distance;
      nearest = node;
    }
    return nearest;
  }

  Cpus AllowedOn(int node) const {
    Cpus cpus;
    for (int cpu : nodes_.at(node)) {
      if (allowed_.count(cpu)) cpus.insert(cpu);
    }
    return cpus;
  }

  StatusOr<Cpus> AllowedOnSocketOf(int own) const {
    std::map<int, int> sockets;
    for (const auto& [node, all] : nodes_) {
      Cpus allowed = AllowedOn(node);
      PJRT_BRIDGE_ASSIGN_OR_RETURN(sockets[node],
                                   SocketOf(host_, *(allowed.empty() ? all : allowed).begin()));
    }
    Cpus cpus;
    for (const auto& [node, socket] : sockets) {
      if (socket == sockets[own]) cpus.merge(AllowedOn(node));
    }
    return cpus;
  }

  // The device's place among those of its node, and their number. Devices that a mask hides count,
  // so that launches with different masks divide the node alike.
  std::pair<int, int> PlaceOnNode(const DeviceMap::Entry& device, int node) const {
    std::vector<std::string> names;
    for (const DeviceMap::Entry& other : devices_.unmasked) {
      if (NodeOf(other) == node) names.push_back(other.name);
    }
    if (!Contains(names, device.name)) names.push_back(device.name);
    return {std::find(names.begin(), names.end(), device.name) - names.begin(), names.size()};
  }

  // In the order of the numbers that `group_of` gives.
  StatusOr<std::vector<Cpus>> Grouped(const Cpus& cpus,
                                      StatusOr<int> (*group_of)(const Host&, int)) const {
    std::map<int, Cpus> by_number;
    for (int cpu : cpus) {
      PJRT_BRIDGE_ASSIGN_OR_RETURN(int number, group_of(host_, cpu));
      by_number[number].insert(cpu);
    }
    std::vector<Cpus> groups;
    for (auto& entry : by_number) groups.push_back(std::move(entry.second));
    return groups;
  }

  // Each of `count` devices gets a run of whole cores, and the first get the ones left over.
  StatusOr<Cpus> OwnCores(const Cpus& cpus, int place, int count, int node) const {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(std::vector<Cpus> cores, Grouped(cpus, CoreOf));
    int each = cores.size() / count, spare = cores.size() % count;
    if (each == 0) {
      return FailedPreconditionError(
          StrCat("NUMA node ", node, " has ", Counted(count, accelerator_ + " device"),
                 ", and this process may use only ", Counted(cores.size(), "core"), " there."),
          "Ask for a core for each of the node's devices, or pass numa_binding=\"node\".");
    }
    Cpus own;
    for (int core : Iota(each + (place < spare), place * each + std::min(place, spare))) {
      own.merge(cores[core]);
    }
    return own;
  }

  // Devices take the caches in turn, the largest group of CPUs first.
  StatusOr<Cpus> CoreComplex(const Cpus& cpus, int place) const {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(std::vector<Cpus> groups, Grouped(cpus, LastCacheOf));
    std::stable_sort(groups.begin(), groups.end(),
                     [](const Cpus& one, const Cpus& other) { return one.size() > other.size(); });
    return groups[place % groups.size()];
  }

  const Host& host_;
  DeviceMap devices_;
  std::string accelerator_;
  Cpus allowed_;
  std::map<int, Cpus> nodes_;  // Only those that have CPUs.
};

}  // namespace

StatusOr<NumaMode> ParseNumaMode(const std::string& text) {
  std::string name = Lower(Trim(text));
  std::replace_if(name.begin(), name.end(), [](char c) { return c == '_' || c == ' '; }, '-');
  for (int mode : Iota(std::size(kModes))) {
    if (name == kModes[mode]) return NumaMode(mode);
  }
  return InvalidArgumentError(
      StrCat("Cannot use numa_binding=", Quoted(text), ": there is no such mode."),
      StrCat("Pass one of ", Join(kModes, ", "), ", or leave it out."));
}

StatusOr<NumaBinding> PlanNumaBinding(NumaMode mode, const Accelerator& accelerator,
                                      const Selection& selection, const Host& host) {
  std::string asked = StrCat("numa_binding=", Quoted(kModes[int(mode)]));
  auto ignored = [&asked](const std::string& reason) {
    return NumaBinding{{}, {StrCat(asked, " is ignored, since ", reason)}};
  };
  if (accelerator.has_virtual_devices()) {
    return ignored(StrCat(selection.accelerator, " devices are on no particular NUMA node."));
  }
  PJRT_BRIDGE_ASSIGN_OR_RETURN(DeviceMap devices, accelerator.MapDevices(host));
  std::string advice = devices.advice.empty() ? "" : " " + devices.advice;
  Topology topology(host, std::move(devices), selection.accelerator);
  NumaBinding binding;
  std::vector<int> guessed;
  for (int process : Iota(selection.process_count)) {
    Cpus all;
    for (int device : selection.Share(process)) {
      StatusOr<Cpus> cpus = topology.CpusFor(mode, device);
      const Status& status = cpus.status();
      if (status.code() == StatusCode::kNotFound) return ignored(status.message() + advice);
      if (!cpus.ok()) {
        return Status(status.code(), StrCat("Cannot use ", asked, ": ", status.message()),
                      status.hint());
      }
      all.insert(cpus->begin(), cpus->end());
      if (topology.IsGuessed(device)) guessed.push_back(device);
    }
    binding.worker_cpus.emplace_back(all.begin(), all.end());
  }
  if (!guessed.empty()) {
    binding.warnings.push_back(
        StrCat("This host has several NUMA nodes, but names none for ", selection.accelerator,
               " devices [", Join(guessed, ", "), "]. As in torchrun, ", asked,
               " takes them to be on the first. ", "If that crowds the workers, leave it out."));
  }
  return binding;
}

int LeastCpuShare(const std::vector<std::vector<int>>& worker_cpus) {
  std::map<int, int> sharers;
  for (const std::vector<int>& cpus : worker_cpus) {
    for (int cpu : cpus) ++sharers[cpu];
  }
  int least = INT_MAX;
  for (const std::vector<int>& cpus : worker_cpus) {
    double share = 1e-6;  // So that rounding cannot leave thirds just short of a whole.
    for (int cpu : cpus) share += 1.0 / sharers[cpu];
    least = std::min(least, int(share));
  }
  return least;
}

}  // namespace pjrt_bridge::internal
