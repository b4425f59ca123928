// A selector is filters such as "level_zero:0,1" and "!*:cpu", with semicolons between. One with
// "!" discards. The runtime throws at a mistake, and that aborts a process inside the PJRT plugin.
#include "discovery/xpu/selector.h"

#include <cstdlib>
#include <set>

#include "base/lists.h"
#include "base/text.h"
#include "discovery/xpu/gpus.h"

namespace pjrt_bridge::internal {
namespace {

constexpr const char* kBackends[] = {"*",   "level_zero", "opencl",     "cuda",
                                     "hip", "host",       "native_cpu", "offload"};
constexpr const char* kKinds[] = {"*", "gpu", "cpu", "fpga"};

struct Filter {
  bool discards = false;
  bool is_for_level_zero = false;
  std::vector<int> devices;
};

// Says what is wrong with `text`, or returns nothing and fills `filter`.
std::string Parse(const std::string& text, size_t count, Filter& filter) {
  filter.discards = StartsWith(text, "!");
  std::vector<std::string> parts = Split(text.substr(filter.discards), ':');
  if (parts.size() != 2 || parts[1].empty() || !Contains(kBackends, parts[0])) {
    return StrCat("the runtime fails at ", Quoted(text), ", which is not like level_zero:0,1");
  }
  filter.is_for_level_zero = parts[0] == "level_zero" || parts[0] == "*";
  for (const std::string& term : Split(parts[1], ',')) {
    if (term.empty()) continue;
    if (term.find('.') != term.npos) {
      if (!filter.is_for_level_zero) continue;
      return StrCat("workers cannot be given sub-devices such as ", Quoted(term), ", so use ",
                    kHierarchy, "=FLAT to make each tile a device");
    }
    char* end = nullptr;
    long number = std::strtol(term.c_str(), &end, 10);
    bool is_number = end != term.c_str();
    if (!is_number && !Contains(kKinds, term)) {
      return StrCat("the runtime fails at ", Quoted(term), ", which is not a number, gpu or *");
    }
    for (int index : Iota(filter.is_for_level_zero ? count : 0)) {
      if (is_number ? number == index : term == "*" || term == "gpu") {
        filter.devices.push_back(index);
      }
    }
  }
  return "";
}

}  // namespace

std::vector<int> UnderSelector(const std::string& selector, size_t count, std::string& why_short) {
  auto none = [&](std::string reason) {
    why_short = std::move(reason);
    return std::vector<int>();
  };
  if (selector.empty()) return none("the runtime fails at an empty selector");
  std::set<int> left;
  bool has_accepted = false, has_discarded = false;
  for (const std::string& text : Split(Lower(selector), ';')) {
    if (text.empty()) continue;
    Filter filter;
    if (std::string mistake = Parse(text, count, filter); !mistake.empty()) return none(mistake);
    if (!filter.discards) {
      if (has_discarded) return none("the runtime wants the filters with ! last");
      has_accepted = true;
      left.insert(filter.devices.begin(), filter.devices.end());
      continue;
    }
    // Its manual says that the rest is accepted, but release 2025.1 then drops the whole backend.
    if (!has_accepted && filter.is_for_level_zero) {
      return none("no filter accepts a device, so begin with *:*;");
    }
    has_discarded = true;
    for (int index : filter.devices) left.erase(index);
  }
  return has_discarded && !has_accepted ? Iota(count) : std::vector<int>(left.begin(), left.end());
}

}  // namespace pjrt_bridge::internal
