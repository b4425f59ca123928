#include "job/exchange/call.h"

#include <sstream>

#include "base/text.h"

namespace pjrt_bridge::internal {
namespace {

// Such as "rank 1" or "ranks 1, 2, 8-15".
std::string Ranks(const std::vector<int>& ranks) {
  constexpr size_t kShortestRun = 5;
  std::vector<std::string> runs;
  for (size_t first = 0, end; first < ranks.size(); first = end) {
    for (end = first + 1; end < ranks.size() && ranks[end] == ranks[end - 1] + 1;) ++end;
    if (end - first < kShortestRun) end = first + 1;
    runs.push_back(end - first == 1 ? StrCat(ranks[first])
                                    : StrCat(ranks[first], "-", ranks[end - 1]));
  }
  return StrCat(ranks.size() == 1 ? "rank " : "ranks ", Join(runs, ", "));
}

}  // namespace

std::string ExchangeCall::Name() const {
  if (kind() == kBroadcast) return StrCat("broadcast(source=", source(), ")");
  return kind() == kBarrier ? "barrier()" : "all_gather()";
}

Status OtherCallError(int ordinal, ExchangeCall call, int other, ExchangeCall others_call) {
  return FailedPreconditionError(StrCat("Rank ", ordinal, " called ", call.Name(), ", but rank ",
                                        other, " called ", others_call.Name(), "."),
                                 "Every rank must make the same calls, in the same order.");
}

Status CorruptStoreError() {
  return Status(StatusCode::kDataLoss, "The store returned a value that is not the last one put.",
                "It must keep binary values unchanged, and show a put to every rank at once.");
}

std::vector<int> NotAmong(const std::vector<bool>& arrived) {
  std::vector<int> absent;
  for (size_t index = 0; index < arrived.size(); ++index) {
    if (!arrived[index]) absent.push_back(index);
  }
  return absent;
}

Status AbsenceError(const std::string& what, const std::vector<int>& absent,
                    const Patience& patience) {
  std::ostringstream seconds;
  seconds.imbue(std::locale::classic());
  seconds << patience.timeout().count();
  return Status(
      StatusCode::kDeadlineExceeded,
      StrCat(what, " timed out after ", seconds.str(), " s: ",
             absent.empty() ? "the last rank came too late" : Ranks(absent) + " had not arrived",
             "."),
      "See where the others are with `pjrt-bridge ps --stacks`, or look for an error on "
      "their hosts. If they are only slow, raise the timeout.");
}

}  // namespace pjrt_bridge::internal
