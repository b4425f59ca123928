#include "job/exchange/rank_claim.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>

#include "base/fork_guard.h"
#include "base/lineage.h"
#include "discovery/variables.h"
#include "job/outer_launcher.h"

namespace pjrt_bridge::internal {
namespace {

bool HasLoadedCore(const Process& process) {
  return process.Read("maps").find("/libpjrt_bridge") != std::string::npos;
}

bool BeganAs(const Process& process, const Placement& placement, const Host& host) {
  std::map<std::string, std::string> variables;
  for (const std::string& entry : Split(process.Read("environ"), '\0')) {
    size_t equals = entry.find('=');
    if (equals != entry.npos) variables.emplace(entry.substr(0, equals), entry.substr(equals + 1));
  }
  Host first(std::move(variables), {});
  if (first.Variable(kLaunchDirectory) != host.Variable(kLaunchDirectory)) return false;
  StatusOr<Placement> theirs = DetectPlacement(first);
  return theirs.ok() && SamePlace(*theirs, placement);
}

// False if another process has the lock. A mapping keeps it, since a descriptor would pass to a
// forked child, which could then keep out the rank's next program.
bool LockForLife(const std::string& path) {
  int file = open(path.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
  if (file < 0) return true;
  bool is_free = flock(file, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
  void* page = is_free ? mmap(nullptr, 1, PROT_NONE, MAP_SHARED, file, 0) : MAP_FAILED;
  if (page != MAP_FAILED && madvise(page, 1, MADV_DONTFORK) != 0) munmap(page, 1);
  close(file);
  return is_free;
}

}  // namespace

bool SamePlace(const Placement& one, const Placement& other) {
  return one.source == other.source && one.process_index == other.process_index &&
         one.process_count == other.process_count;
}

bool LockRank(const Placement& placement) {
  static pid_t holder = 0;
  const char* directory = std::getenv(kLaunchDirectory);
  if (holder == getpid() || !IsOurs(placement) || directory == nullptr) return true;
  if (!LockForLife(StrCat(directory, "/claim-", placement.process_index))) return false;
  holder = getpid();
  return true;
}

Status ClaimRank(const std::string& what, const Placement& placement, const Host& host,
                 int forked_from) {
  // A child that has become a daemon no longer descends from the rank. So we also look at the
  // process that it was forked from, and at its process group's leader.
  std::vector<Process> elders = Lineage();
  elders.insert(elders.end(), {{forked_from}, {LoaderPid()}, {getpgrp()}});
  for (const Process& elder : elders) {
    if (elder.pid == getpid()) continue;
    if ((elder.pid == forked_from || BeganAs(elder, placement, host)) && HasLoadedCore(elder)) {
      return FailedPreconditionError(
          StrCat(what, " cannot be called in process ", getpid(), ": it is a child of process ",
                 elder.pid, ", which is the job's process ", placement.process_index, "."),
          "Make the call in the parent, and pass the result to the child. If the parent only "
          "starts the real program, have it call exec, or not load pjrt_bridge.");
    }
  }
  if (LockRank(placement)) return OkStatus();
  return FailedPreconditionError(
      StrCat(what, " cannot be called in process ", getpid(), ": another process that is still ",
             "running is the job's process ", placement.process_index, "."),
      "A rank may be several programs, but only one after another.");
}

}  // namespace pjrt_bridge::internal
