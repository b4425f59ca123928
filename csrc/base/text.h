#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

// ASCII text helpers. None depends on the locale, which an embedder may have changed.
namespace pjrt_bridge {

template <typename... Parts>
std::string StrCat(const Parts&... parts) {
  std::string text;
  auto append = [&text](const auto& part) {
    if constexpr (std::is_integral_v<std::decay_t<decltype(part)>>) {
      text += std::to_string(part);
    } else {
      text += part;
    }
  };
  (append(parts), ...);
  return text;
}

template <typename Range>
std::string Join(const Range& items, std::string_view separator = ",") {
  std::string text;
  std::string_view before;
  for (const auto& item : items) {
    text += StrCat(before, item);
    before = separator;
  }
  return text;
}

// "1 device", "2 devices".
inline std::string Counted(int64_t count, std::string_view noun) {
  return StrCat(count, " ", noun, count == 1 ? "" : noun.back() == 's' ? "es" : "s");
}

// Users' text in a message: quoted, and cut if long.
inline std::string Quoted(std::string_view text) {
  constexpr size_t kLongest = 80;
  return StrCat("\"", text.substr(0, kLongest), text.size() > kLongest ? "...\"" : "\"");
}

inline std::string Trim(std::string_view text, std::string_view unwanted = " \t\r\n\f\v") {
  size_t first = text.find_first_not_of(unwanted);
  if (first == text.npos) return "";
  return std::string(text.substr(first, text.find_last_not_of(unwanted) - first + 1));
}

inline std::string Lower(std::string text) {
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
  return text;
}

inline std::string Upper(std::string text) {
  for (char& c : text) c = c >= 'a' && c <= 'z' ? c - 'a' + 'A' : c;
  return text;
}

inline bool StartsWith(std::string_view text, std::string_view prefix) {
  return text.substr(0, prefix.size()) == prefix;
}

inline bool IsDigits(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == text.npos;
}

// Every piece, empty ones too.
inline std::vector<std::string> Split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  for (size_t start = 0; start <= text.size();) {
    size_t end = std::min(text.find(separator, start), text.size());
    pieces.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return pieces;
}

// A list as people type it: entries are trimmed, and a trailing separator is dropped.
inline std::vector<std::string> SplitList(std::string_view text, char separator = ',') {
  std::vector<std::string> entries = Split(text, separator);
  for (std::string& entry : entries) entry = Trim(entry);
  if (entries.back().empty()) entries.pop_back();
  return entries;
}

// The whole text as a decimal integer; nothing if it is anything else or does not fit.
template <typename Integer = int>
std::optional<Integer> ParseInteger(std::string_view text) {
  Integer value;
  const char* end = text.data() + text.size();
  auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc() || stop != end) return std::nullopt;
  return value;
}

// The number in names such as "nvidia3"; nothing if `text` is not `prefix` and digits.
inline std::optional<int> NumberAfter(std::string_view prefix, std::string_view text) {
  if (!StartsWith(text, prefix) || !IsDigits(text.substr(prefix.size()))) return std::nullopt;
  return ParseInteger(text.substr(prefix.size()));
}

// The trimmed value of the first "key: value" line with this key; empty if there is none.
inline std::string FieldOf(std::string_view text, std::string_view key) {
  for (const std::string& line : Split(text, '\n')) {
    size_t colon = line.find(':');
    if (colon != line.npos && Trim(line.substr(0, colon)) == key) {
      return Trim(line.substr(colon + 1));
    }
  }
  return "";
}

}  // namespace pjrt_bridge
