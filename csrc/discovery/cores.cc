#include "discovery/cores.h"

#include <sched.h>

#include <climits>

#include "base/lists.h"
#include "base/text.h"

namespace pjrt_bridge::internal {
namespace {

constexpr int kUnlimited = INT_MAX;

// The size of a list such as "0-3,8".
int64_t CountCpuList(const std::string& list) {
  int64_t count = 0;
  for (const std::string& range : SplitList(list)) {
    std::vector<std::string> ends = Split(range, '-');
    auto first = ParseInteger(ends.front()), last = ParseInteger(ends.back());
    if (first && last) count += int64_t{*last} - *first + 1;
  }
  return count;
}

int64_t AffinityCores(const Host& host) {
  if (host.described()) {
    int64_t listed = CountCpuList(FieldOf(host.Read("/proc/self/status"), "Cpus_allowed_list"));
    if (listed > 0) return listed;
  }
  cpu_set_t sets[8];  // Room for the 8192 CPUs that Linux supports.
  return sched_getaffinity(0, sizeof sets, sets) == 0 ? CPU_COUNT_S(sizeof sets, sets) : 1;
}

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

int UsableCores(const Host& host) {
  std::string v1_group, v2_group;
  for (const std::string& line : Split(host.Read("/proc/self/cgroup"), '\n')) {
    std::vector<std::string> fields = Split(line, ':');  // id:controllers:path, which may hold ':'.
    if (fields.size() < 3) continue;
    std::string group = line.substr(fields[0].size() + fields[1].size() + 2);
    if (fields[1].empty()) v2_group = group;
    if (Contains(Split(fields[1], ','), "cpu")) v1_group = group;
  }
  return std::min({AffinityCores(host), LeastQuota(host, "/sys/fs/cgroup", v2_group),
                   LeastQuota(host, "/sys/fs/cgroup/cpu", v1_group),
                   LeastQuota(host, "/sys/fs/cgroup/cpu,cpuacct", v1_group)});
}

}  // namespace pjrt_bridge::internal
