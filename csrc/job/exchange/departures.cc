#include "job/exchange/departures.h"

#include <unistd.h>

#include "base/files.h"
#include "base/text.h"
#include "job/exchange/board.h"

namespace pjrt_bridge::internal {
namespace {

// Each is made after any note of its kind, so that a waiter need not look for every rank's.
constexpr char kAnyReturned[] = "/returned", kAnyExited[] = "/exited";

}  // namespace

void NoteReturned(const std::string& directory, int ordinal) {
  std::ofstream(StrCat(directory, "/returned-", ordinal));
  std::ofstream(directory + kAnyReturned);
}

void RestartExchanges(const std::string& directory, int count) {
  unlink((directory + kAnyReturned).c_str());
  for (int rank = 0; rank < count; ++rank) unlink(StrCat(directory, "/returned-", rank).c_str());
  if (auto board = Board::Open(directory, count); board.ok()) (*board)->Clear();
}

void NoteExited(const std::string& directory, int process_index, int exit_code) {
  std::ofstream(StrCat(directory, "/exited-", process_index)) << StrCat(exit_code);
  std::ofstream(directory + kAnyExited);
}

bool AnyHasGone(const std::string& directory) {
  return IsFile(directory + kAnyReturned) || IsFile(directory + kAnyExited);
}

Status CheckNoneGone(const std::string& directory, const std::string& what, const Member& self,
                     const std::vector<int>& absent, bool& peer_failed) {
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
    std::optional<int> exit_code =
        ParseInteger(ReadFile(StrCat(directory, "/exited-", rank / self.per_process)).value_or(""));
    if (!exit_code) continue;
    peer_failed = *exit_code != 0;
    return gone(rank,
                *exit_code < 0 ? StrCat("was killed by signal ", -*exit_code)
                               : StrCat("has exited with status ", *exit_code),
                peer_failed ? "" : kSameCalls);
  }
  return OkStatus();
}

}  // namespace pjrt_bridge::internal
