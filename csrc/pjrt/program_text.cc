#include "pjrt/program_text.h"

#include <charconv>
#include <map>

#include "base/text.h"
#include "pjrt/bytecode.h"

namespace pjrt_bridge::internal {
namespace {

// With a stack of 8 MiB, XLA overflows between 500 and 1,000 nested regions or calls.
constexpr int kMaxDepth = 512;

// The words and strings of a text, and how many brackets are open around each.
class Words {
 public:
  explicit Words(std::string_view text) : rest_(text) {}

  // Empty at the end.
  std::string_view Next() {
    while (!rest_.empty() && !IsWordCharacter(rest_[0]) && rest_[0] != '"') SkipPunctuation();
    size_t size = 0;
    while (size < rest_.size() && IsWordCharacter(rest_[size])) ++size;
    if (size < rest_.size() && rest_[size] == '"') {
      for (++size; size < rest_.size() && rest_[size] != '"';) size += rest_[size] == '\\' ? 2 : 1;
      size = std::min(size + 1, rest_.size());
    }
    std::string_view word = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return word;
  }

  int depth() const { return depth_; }
  int deepest() const { return deepest_; }

 private:
  static bool IsAmong(char c, std::string_view set) { return set.find(c) != set.npos; }

  static bool IsWordCharacter(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
           IsAmong(c, "_.$@%");
  }

  void SkipPunctuation() {
    if (IsAmong(rest_[0], "([{<")) deepest_ = std::max(deepest_, ++depth_);
    if (IsAmong(rest_[0], ")]}>")) depth_ = std::max(depth_ - 1, 0);
    size_t size = StartsWith(rest_, "//") ? rest_.find('\n') : StartsWith(rest_, "->") ? 2 : 1;
    rest_.remove_prefix(std::min(size, rest_.size()));
  }

  std::string_view rest_;
  int depth_ = 0;
  int deepest_ = 0;
};

// Depths count from the function's own place in the text.
struct Function {
  struct Use {
    std::string symbol;
    int depth;
  };
  bool has_body = false;
  std::vector<Use> unchecked_uses;  // By a call, a composite's decomposition, or any attribute.
  int deepest = 0;                  // Includes the functions of the uses that have been checked.
  enum { kUnseen, kEntered, kChecked } state = kUnseen;
};

// Takes @name, @"name" and "name" to the same symbol.
std::string Symbol(std::string_view word) { return "@" + Trim(word, "@\""); }

// Everything from one function's name to the next is taken to belong to it.
std::map<std::string, Function> ReadFunctions(Words& words) {
  std::map<std::string, Function> functions;
  Function outside, *current = &outside;
  int base = 0;
  enum { kUse, kDefinition, kGenericName, kTarget } next_symbol = kUse;
  for (std::string_view word; !(word = words.Next()).empty();) {
    if (word == "func.func" || word == "\"func.func\"") {
      next_symbol = word[0] == '"' ? kGenericName : kDefinition;
      base = words.depth();
    }
    bool returns = word[0] != '@' && word.find("return") != word.npos;
    if (next_symbol == kGenericName) {
      if (returns) return {};  // An old printer put the name last.
      if (word != "sym_name") continue;
      current = &functions[Symbol(words.Next())];
      next_symbol = kUse;
    }
    if (word == "stablehlo.custom_call" || word == "mhlo.custom_call") next_symbol = kTarget;
    current->has_body |= returns;
    current->deepest = std::max(current->deepest, words.depth() - base);
    if (word[0] != '@') continue;
    if (next_symbol == kDefinition) current = &functions[Symbol(word)];
    if (next_symbol == kUse)
      current->unchecked_uses.push_back({Symbol(word), words.depth() - base});
    next_symbol = kUse;
  }
  return functions;
}

Status TooDeep() {
  return InvalidArgumentError(StrCat("Cannot compile the program: its brackets and calls nest more "
                                     "than ",
                                     kMaxDepth, " deep."),
                              "Flatten it, or write the repetition with stablehlo.while.");
}

// Walks depth first from main. The functions in `path` are those in the state kEntered.
Status CheckCalls(std::map<std::string, Function> functions) {
  if (functions.count("@main") == 0) return OkStatus();
  for (std::vector<std::string> path = {"@main"}; !path.empty();) {
    Function& function = functions[path.back()];
    if (!function.has_body) {
      return InvalidArgumentError(
          StrCat("Cannot compile the program: ", path.back(), " has no body."),
          "Define every function that main uses.");
    }
    if (function.deepest > kMaxDepth) return TooDeep();
    function.state = function.unchecked_uses.empty() ? Function::kChecked : Function::kEntered;
    if (function.state == Function::kChecked) {
      path.pop_back();
      continue;
    }
    const Function::Use& use = function.unchecked_uses.back();
    auto used = functions.find(use.symbol);
    if (used == functions.end() || used->second.state == Function::kChecked) {
      int below = used == functions.end() ? 0 : used->second.deepest;
      function.deepest = std::max(function.deepest, use.depth + below);
      function.unchecked_uses.pop_back();
    } else if (used->second.state == Function::kUnseen) {
      path.push_back(use.symbol);
    } else {
      return InvalidArgumentError(
          StrCat("Cannot compile the program: ", use.symbol, " is recursive."),
          "Write the loop with stablehlo.while.");
    }
  }
  return OkStatus();
}

// MLIR prints an attribute of more than 100 elements as its bytes: "0x0100...".
std::string BytesOf(std::string_view hexadecimal) {
  std::string bytes;
  for (size_t at = sizeof "0x"; at + 2 < hexadecimal.size(); at += 2) {
    unsigned char byte = 0;
    std::from_chars(&hexadecimal[at], &hexadecimal[at + 2], byte, 16);
    bytes += char(byte);
  }
  return bytes;
}

}  // namespace

Status CheckTextStructure(std::string_view text) {
  Words words(text);
  std::map<std::string, Function> functions = ReadFunctions(words);
  while (!words.Next().empty()) {
  }
  return words.deepest() > kMaxDepth ? TooDeep() : CheckCalls(std::move(functions));
}

int64_t HighestReplicaInText(std::string_view text) {
  int64_t highest = -1;
  Words words(text);
  for (std::string_view word; !(word = words.Next()).empty();) {
    if (word != "replica_groups" && word != "source_target_pairs") continue;
    if (words.Next() != "dense") continue;
    word = words.Next();
    if (StartsWith(word, "\"0x")) highest = std::max(highest, HighestInt64In(BytesOf(word)));
    // A sign is punctuation, so the -1 that pads a short group reads as 1. A program with groups
    // of several sizes has that replica anyway.
    for (; auto replica = ParseInteger<int64_t>(word); word = words.Next()) {
      highest = std::max(highest, *replica);
    }
  }
  return highest;
}

}  // namespace pjrt_bridge::internal
