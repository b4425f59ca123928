#include "pjrt/program_text.h"

#include <map>

#include "base/text.h"

namespace pjrt_bridge::internal {
namespace {

struct Function {
  bool has_body = false;
  std::vector<std::string> callees;
  enum { kUnseen, kEntered, kChecked } state = kUnseen;
};

bool IsWordCharacter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
         std::string_view("_.$@%").find(c) != std::string_view::npos;
}

// Takes the next word or string from `rest`, skipping comments and punctuation. Empty at the end.
std::string_view NextWord(std::string_view& rest) {
  while (!rest.empty() && !IsWordCharacter(rest[0]) && rest[0] != '"') {
    rest.remove_prefix(StartsWith(rest, "//") ? std::min(rest.find('\n'), rest.size()) : 1);
  }
  size_t size = 0;
  while (size < rest.size() && IsWordCharacter(rest[size])) ++size;
  if (size < rest.size() && rest[size] == '"') {
    for (++size; size < rest.size() && rest[size] != '"';) size += rest[size] == '\\' ? 2 : 1;
    size = std::min(size + 1, rest.size());
  }
  std::string_view word = rest.substr(0, size);
  rest.remove_prefix(size);
  return word;
}

std::map<std::string, Function> ReadFunctions(std::string_view rest) {
  std::map<std::string, Function> functions;
  Function outside, *current = &outside;
  enum { kNothing, kDefinition, kGenericName, kCall } next_symbol = kNothing;
  for (std::string_view word; !(word = NextWord(rest)).empty();) {
    if (word == "func.func") next_symbol = kDefinition;
    if (word == "\"func.func\"") next_symbol = kGenericName;
    if (next_symbol == kGenericName) {
      if (word.find("return") != word.npos) return {};  // An old printer put the name last.
      if (word != "sym_name") continue;
      current = &functions["@" + Trim(NextWord(rest), "\"")];
      next_symbol = kNothing;
    }
    if (word == "call" || word == "func.call" || word == "callee") next_symbol = kCall;
    if (word.find("return") != word.npos && word[0] != '@') current->has_body = true;
    if (word[0] != '@') continue;
    if (next_symbol == kDefinition) current = &functions[std::string(word)];
    if (next_symbol == kCall) current->callees.emplace_back(word);
    next_symbol = kNothing;
  }
  return functions;
}

Status CheckGroups(std::string_view rest, size_t replica_count) {
  for (std::string_view word; !(word = NextWord(rest)).empty();) {
    if (word != "replica_groups" || NextWord(rest) != "dense") continue;
    while (std::optional<size_t> replica = ParseInteger<size_t>(NextWord(rest))) {
      if (*replica < replica_count) continue;
      return InvalidArgumentError(
          StrCat("Cannot compile the program for ", Counted(replica_count, "device"),
                 ": its replica_groups name replica ", *replica, "."),
          "List a device for each replica, as in compile(program, client.devices()).");
    }
  }
  return OkStatus();
}

Status CheckCalls(std::string_view program) {
  std::map<std::string, Function> functions = ReadFunctions(program);
  std::vector<std::string> path = {"@main"};
  while (functions.count("@main") > 0 && !path.empty()) {
    Function& function = functions[path.back()];
    if (!function.has_body) {
      return InvalidArgumentError(
          StrCat("Cannot compile the program: ", path.back(), " has no body."),
          "Define every function that main uses.");
    }
    function.state = function.callees.empty() ? Function::kChecked : Function::kEntered;
    if (function.callees.empty()) {
      path.pop_back();
      continue;
    }
    auto callee = functions.find(function.callees.back());
    function.callees.pop_back();
    if (callee == functions.end() || callee->second.state == Function::kChecked) continue;
    if (callee->second.state == Function::kEntered) {
      return InvalidArgumentError(
          StrCat("Cannot compile the program: ", callee->first, " is recursive."),
          "Write the loop with stablehlo.while.");
    }
    path.push_back(callee->first);
  }
  return OkStatus();
}

bool IsBytecode(std::string_view program) { return StartsWith(program, "ML\xEFR"); }

// Whether each replica_groups attribute is a single group, as its type shows: tensor<1x4xi64>.
bool HasOnlyWholeGroups(std::string_view text) {
  for (size_t at = 0; (at = text.find("replica_groups", at)) != text.npos; ++at) {
    std::string_view type = text.substr(std::min(text.find("tensor<", at), text.size()));
    if (!StartsWith(type, "tensor<1x") && !StartsWith(type, "tensor<0x")) return false;
  }
  return true;
}

}  // namespace

bool MentionsAny(std::string_view program, const std::vector<std::string>& words) {
  return std::any_of(words.begin(), words.end(),
                     [&](const std::string& word) { return program.find(word) != program.npos; });
}

bool MayDependOnReplicaOrder(std::string_view program, size_t replica_count) {
  if (MentionsAny(program, {"replica_id", "all_gather", "all_to_all", "reduce_scatter",
                            "collective_", "send", "recv", "infeed", "outfeed", "custom_call"})) {
    return true;
  }
  if (replica_count <= 2 || !MentionsAny(program, {"all_reduce", "cross-replica-sum"}))
    return false;
  return IsBytecode(program) || !HasOnlyWholeGroups(program);
}

Status CheckProgramText(std::string_view program, size_t replica_count) {
  if (IsBytecode(program)) return OkStatus();
  PJRT_BRIDGE_RETURN_IF_ERROR(CheckCalls(program));
  return CheckGroups(program, replica_count);
}

}  // namespace pjrt_bridge::internal
