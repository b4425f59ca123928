#pragma once

#include "pjrt_bridge/accelerator.h"

// Who has device nodes open, read from /proc. Other users' processes are invisible there, so
// finding nobody does not prove that a device is free.
namespace pjrt_bridge::internal {

struct Holder {
  int pid;
  std::string command;  // The program and its script, without arguments, which may be secret.
  std::string node;
};

// The files that this process has open, named as `host` names them.
std::vector<std::string> OwnOpenFiles(const Host& host);

// Whether `path` matches one of the shell patterns.
bool MatchesAny(const std::vector<std::string>& patterns, const std::string& path);

// A file that this process has open and that belongs to a driver: that of one of `registry`'s
// accelerators, or one that the launch named to a process that has only the built-in ones.
std::optional<std::string> OwnOpenDriverNode(const Host& host, const AcceleratorRegistry& registry);

// The other processes that have any of `accelerator`'s driver nodes open.
PJRT_BRIDGE_API std::vector<Holder> FindHolders(const Host& host, const Accelerator& accelerator);

// Unavailable, naming the holder, if another process has one of `devices` that cannot be shared.
Status CheckNotHeld(const Host& host, const Accelerator& accelerator,
                    const std::vector<int>& devices);

}  // namespace pjrt_bridge::internal
