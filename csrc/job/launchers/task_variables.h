#pragma once

#include "job/outer_launcher.h"

namespace pjrt_bridge::internal {

// A launcher that numbers its tasks, but may leave out counts that the user then has to export.
class NumbersTasks : public OuterLauncher {
 public:
  // False for a rank 0 with no sign of peers, which is what a library's own start-up can leave.
  bool Started(const Host& host) const override;
  // Refuses, and says what to export, if the variables do not suffice.
  StatusOr<Placement> Place(const Host& host) const override;
  // Yields in the default case, and also where its own variables do not suffice.
  bool YieldsTo(const Host& host, const StatusOr<Placement>& own,
                const Placement& inner) const override;
  VariableNames run_variables() const override;
  bool PredatesJob(const Host& host, const Host& scheduled) const override;

 protected:
  // In each list the first that is set counts. Failing those, WORLD_SIZE, LOCAL_RANK and
  // LOCAL_WORLD_SIZE stand in.
  struct Variables {
    VariableNames rank, count, local_rank, local_count;
    VariableNames host_index = {}, host_count = {};
  };
  virtual Variables variables() const = 0;
};

}  // namespace pjrt_bridge::internal
