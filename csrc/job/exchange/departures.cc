#include "job/exchange/departures.h"

#include <unistd.h>

#include "base/files.h"
#include "base/text.h"
#include "job/exchange/board.h"

namespace pjrt_bridge::internal {

void NoteReturned(const std::string& directory, int ordinal) {
  std::ofstream(StrCat(directory, "/returned-", ordinal));
}

void RestartExchanges(const std::string& directory, int count) {
  for (int rank = 0; rank < count; ++rank) unlink(StrCat(directory, "/returned-", rank).c_str());
  if (auto board = Board::Open(directory, count); board.ok()) (*board)->Clear();
}

void NoteExited(const std::string& directory, int process_index, int exit_code) {
  std::ofstream(StrCat(directory, "/exited-", process_index))
      << (exit_code < 0 ? StrCat("was killed by signal ", -exit_code)
                        : StrCat("has exited with status ", exit_code));
}

Status CheckNoneGone(const std::string& directory, const std::string& what, const Member& self,
                     const std::vector<int>& absent) {
  auto gone = [&what](int rank, const std::string& how, const char* hint) {
    return UnavailableError(StrCat(what, " cannot finish: rank ", rank, " ", how, "."), hint);
  };
  constexpr char kSameCalls[] = "Every rank must make the same calls before it ends.";
  for (int rank : absent) {
    if (IsFile(StrCat(directory, "/returned-", rank * self.ordinal_step))) {
      return gone(rank, "has returned", kSameCalls);
    }
  }
  for (int rank : absent) {
    std::string how = ReadFile(StrCat(directory, "/exited-", rank / self.per_process)).value_or("");
    if (how.empty()) continue;
    return gone(rank, how, how == "has exited with status 0" ? kSameCalls : "");
  }
  return OkStatus();
}

}  // namespace pjrt_bridge::internal
