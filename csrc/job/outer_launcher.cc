// What a launcher does unless its descriptor says otherwise.
#include "job/outer_launcher.h"

#include "base/text.h"

namespace pjrt_bridge::internal {

bool OuterLauncher::Started(const Host& host) const { return host.Variable(marker()).has_value(); }

bool OuterLauncher::YieldsTo(const Host& host, const StatusOr<Placement>& own,
                             const Placement& inner) const {
  if (!own.ok() || !host.Variable("LOCAL_RANK")) return false;
  int ratio = inner.process_count / own->process_count;
  return ratio > 1 && ratio * own->process_count == inner.process_count &&
         inner.process_index / ratio == own->process_index;
}

StatusOr<std::string> OuterLauncher::FirstHost(const Host&) const {
  return InvalidArgumentError(
      StrCat("This job spans several hosts, but MASTER_ADDR is not set and its launcher (",
             source(), ") does not name the first."),
      StrCat("Set MASTER_ADDR to the host of rank 0, as in `", export_example(), "`."));
}

StatusOr<int> OuterLauncher::Port(const Host& host) const {
  constexpr int kTorchPort = 29500;
  std::string job = JobName(host);
  return job.empty() ? kTorchPort : DerivedPort(job);
}

StatusOr<int> IntegerVariable(const Host& host, const std::string& name, int least, int most,
                              std::optional<int> fallback) {
  constexpr char kHint[] =
      "Start the job through its launcher, or unset the variables that an earlier one left.";
  std::optional<std::string> text = host.Variable(name);
  if (!text && fallback) return *fallback;
  if (!text) {
    return InvalidArgumentError(
        StrCat(name, " is not set, though other variables of its launcher are."), kHint);
  }
  std::optional<int> value = ParseInteger(*text);
  if (value && *value >= least && *value <= most) return *value;
  return InvalidArgumentError(StrCat(name, "=", Quoted(*text), " must be a whole number from ",
                                     least, " to ", most, " in this job."),
                              kHint);
}

std::optional<std::string> FirstSet(const Host& host, const VariableNames& names) {
  for (const std::string& name : names) {
    if (host.Variable(name)) return name;
  }
  return std::nullopt;
}

bool SameIn(const Host& one, const Host& other, const VariableNames& names) {
  return FirstSet(one, names) &&
         std::all_of(names.begin(), names.end(), [&](const std::string& name) {
           return one.Variable(name) == other.Variable(name);
         });
}

int DerivedPort(const std::string& job, uint32_t step) {
  constexpr int kFirst = 15000, kCount = 5000;  // Below those that Linux gives to connections.
  uint32_t hash = 0;
  for (unsigned char c : job) hash = hash * 131 + c;
  return kFirst + (hash % kCount * 101 + step) % kCount;
}

}  // namespace pjrt_bridge::internal
