#pragma once

#include <cstdio>

namespace pjrt_bridge::internal {

// While one lives, Abseil's INFO lines are dropped from C's `stderr`, and all else passes. The CPU
// plugin logs its options, and no setting reaches its private copy of Abseil. Descriptor 2 is not
// touched, so other threads, Python and child processes lose nothing.
// TF_CPP_MIN_LOG_LEVEL=0 keeps the lines. Only one may live at a time.
class QuietLogs {
 public:
  QuietLogs();
  QuietLogs(const QuietLogs&) = delete;
  ~QuietLogs();

 private:
  FILE* original_;
};

}  // namespace pjrt_bridge::internal
