#pragma once

#include <string>
#include <vector>

#include "pjrt_bridge/status.h"

namespace pjrt_bridge {

// What an accelerator knows of its plugin's compiler on this host.
struct CompilerTraits {
  // A program that mentions any of `words` is refused, because it would crash the plugin.
  struct Refusal {
    std::vector<std::string> words;
    Status status;
  };
  // The remedy for a failure whose message contains `words`.
  struct Remedy {
    std::string words;
    std::string hint;
  };

  std::vector<Refusal> refusals;
  std::vector<Remedy> remedies;
  // Whether the compiler wants replicas numbered in ascending order of device id.
  bool wants_ascending_devices = false;
};

}  // namespace pjrt_bridge
