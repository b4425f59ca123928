#pragma once

namespace pjrt_bridge::internal {

// While one lives, Abseil's INFO lines are dropped from C's `stderr`, and all else passes. Plugins
// log as they start and compile, and no setting reaches their private Abseil. Descriptor 2 is not
// touched, so other threads, Python and child processes lose nothing.
// TF_CPP_MIN_LOG_LEVEL=0 keeps the lines. Several threads may each have one.
class QuietLogs {
 public:
  QuietLogs();
  QuietLogs(const QuietLogs&) = delete;
  ~QuietLogs();
};

}  // namespace pjrt_bridge::internal
