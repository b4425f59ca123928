#include "discovery/cores.h"

#include <sched.h>

#include <climits>

#include "base/lists.h"
#include "base/text.h"

namespace pjrt_bridge::internal {
namespace {

constexpr int kUnlimited = INT_MAX;
constexpr int kMaxCpus = 8192;  // As many as Linux supports.

int64_t QuotaCores(const std::string& quota_text, const std::string& period_text) {
  int64_t quota = ParseInteger<int64_t>(quota_text).value_or(0);
  int64_t period = ParseInteger<int64_t>(period_text).value_or(100000);
  return quota > 0 && period > 0 ? (quota - 1) / period + 1 : kUnlimited;
}

// The quota that either cgroup version sets in one directory.
int64_t QuotaIn(const Host& host, const std::string& directory) {
  std::vector<std::string> v2 = Split(host.Read(directory + "/cpu.max"), ' ');
  return std::min(QuotaCores(v2[0], v2.size() > 1 ? v2[1] : ""),
                  QuotaCores(host.Read(directory + "/cpu.cfs_quota_us"),
                             host.Read(directory + "/cpu.cfs_period_us")));
}

// Parents' quotas bind too. In a container the group's path may not exist; the mount's root does.
int64_t LeastQuota(const Host& host, std::string directory, const std::string& group) {
  int64_t least = QuotaIn(host, directory);
  for (const std::string& part : Split(group, '/')) {
    if (part.empty() || part == "..") continue;
    directory += "/" + part;
    least = std::min(least, QuotaIn(host, directory));
  }
  return least;
}

}  // namespace

std::set<int> ParseCpuList(const std::string& list) {
  std::set<int> cpus;
  for (const std::string& range : SplitList(list)) {
    std::vector<std::string> ends = Split(range, '-');
    auto first = ParseInteger(ends.front()), last = ParseInteger(ends.back());
    if (!first || !last) continue;
    for (int cpu = *first; cpu <= std::min(*last, kMaxCpus - 1); ++cpu) cpus.insert(cpu);
  }
  return cpus;
}

std::set<int> AllowedCpus(const Host& host) {
  std::set<int> cpus;
  if (host.described()) {
    cpus = ParseCpuList(FieldOf(host.Read("/proc/self/status"), "Cpus_allowed_list"));
  }
  cpu_set_t sets[kMaxCpus / CPU_SETSIZE];
  if (!cpus.empty() || sched_getaffinity(0, sizeof sets, sets) != 0) return cpus;
  for (int cpu = 0; cpu < kMaxCpus; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof sets, sets)) cpus.insert(cpu);
  }
  return cpus;
}

int UsableCores(const Host& host) {
  std::string v1_group, v2_group;
  for (const std::string& line : Split(host.Read("/proc/self/cgroup"), '\n')) {
    std::vector<std::string> fields = Split(line, ':');  // id:controllers:path, which may hold ':'.
    if (fields.size() < 3) continue;
    std::string group = line.substr(fields[0].size() + fields[1].size() + 2);
    if (fields[1].empty()) v2_group = group;
    if (Contains(Split(fields[1], ','), "cpu")) v1_group = group;
  }
  int64_t allowed = std::max<int64_t>(1, AllowedCpus(host).size());
  return std::min({allowed, LeastQuota(host, "/sys/fs/cgroup", v2_group),
                   LeastQuota(host, "/sys/fs/cgroup/cpu", v1_group),
                   LeastQuota(host, "/sys/fs/cgroup/cpu,cpuacct", v1_group)});
}

}  // namespace pjrt_bridge::internal
