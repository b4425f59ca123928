// The two layers read their masks by different rules, though both stop at the first entry that
// names no GPU. The HSA runtime trims entries, ignores letter case and stops at a repeat. HIP takes
// only bare decimal numbers, skips a repeat, and drops double quotes around the whole value.
#include <cstdlib>

#include "base/lists.h"
#include "base/text.h"
#include "discovery/rocm/gpus.h"

namespace pjrt_bridge::internal {
namespace {

// The GPUs whose UUID begins with `prefix`.
std::vector<int> WithUuid(const std::string& prefix, const std::vector<AmdGpu>& gpus) {
  std::vector<int> matches;
  for (int index : Iota(gpus.size())) {
    if (StartsWith(gpus[index].uuid, prefix)) matches.push_back(index);
  }
  return matches;
}

// Each gives -1 for an entry that names no GPU.
long RocrIndex(const std::string& entry, const std::vector<AmdGpu>& gpus) {
  std::string token = Lower(Trim(entry));
  if (StartsWith(token, "gpu-") && token.size() > 4) {
    std::vector<int> matches = WithUuid("GPU-" + token.substr(4), gpus);
    return matches.size() == 1 ? matches[0] : -1;
  }
  char* end = nullptr;
  long index = std::strtol(token.c_str(), &end, 0);
  return token.empty() || *end != '\0' ? -1 : index;
}

long HipIndex(const std::string& entry, const std::vector<AmdGpu>& gpus) {
  if (StartsWith(entry, "GPU-")) {
    std::vector<int> matches = WithUuid(entry, gpus);
    return matches.empty() ? -1 : matches[0];
  }
  int index = ParseInteger(entry).value_or(-1);
  return StrCat(index) == entry ? index : -1;
}

std::string WithoutQuotes(const std::string& value) {
  std::string bare = Trim(value, " ");
  bool quoted = bare.size() >= 2 && bare.front() == '"' && bare.back() == '"';
  return quoted ? bare.substr(1, bare.size() - 2) : value;
}

// The positions among `gpus` that one layer's mask leaves. Notes the mask in `visible`.
std::vector<int> Apply(const Host& host, const std::string& variable,
                       const std::vector<AmdGpu>& gpus, VisibleAmdGpus& visible) {
  std::optional<std::string> mask = host.RawVariable(variable);
  bool is_hip = variable != kRocrMask;
  if (!mask) return Iota(gpus.size());
  visible.masks += StrCat(visible.masks.empty() ? "" : " with ", Assignment(variable, *mask));
  visible.hidden_on_purpose |= HidesAllOnPurpose(mask);
  if (is_hip && WithoutQuotes(*mask).empty() && !mask->empty()) return Iota(gpus.size());

  std::vector<std::string> entries = Split(is_hip ? WithoutQuotes(*mask) : *mask, ',');
  if (Trim(entries.back()).empty()) entries.pop_back();
  std::vector<int> left;
  for (const std::string& entry : entries) {
    long index = is_hip ? HipIndex(entry, gpus) : RocrIndex(entry, gpus);
    bool repeated = Contains(left, index);
    if (index < 0 || size_t(index) >= gpus.size() || (repeated && !is_hip)) {
      if (!visible.why_short.empty()) break;
      visible.why_short =
          StrCat("the runtime stops reading ", variable, " at ", Quoted(entry),
                 repeated ? ", which repeats a GPU" : ", which names no single GPU");
      if (is_hip && host.RawVariable(kRocrMask)) {
        visible.why_short += StrCat(" of the ", gpus.size(), " that ", kRocrMask, " leaves");
      }
      break;
    }
    if (!repeated) left.push_back(index);
  }
  return left;
}

}  // namespace

VisibleAmdGpus ApplyRocmMasks(const Host& host, const std::vector<AmdGpu>& gpus) {
  VisibleAmdGpus visible;
  std::vector<int> by_rocr = Apply(host, kRocrMask, gpus, visible);
  visible.in_rocr =
      Apply(host, host.RawVariable(kHipMask) ? kHipMask : kCudaMask, Pick(gpus, by_rocr), visible);
  visible.positions = Pick(by_rocr, visible.in_rocr);
  return visible;
}

}  // namespace pjrt_bridge::internal
