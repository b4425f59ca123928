#pragma once

#include <string_view>

#include "job/exchange/meeting.h"

namespace pjrt_bridge::internal {

// One member's exchanges through one KeyValueStore. For one thread at a time.
class Relay {
 public:
  explicit Relay(Meeting meeting) : meeting_(std::move(meeting)), settled_(meeting_.count()) {}

  StatusOr<Values> Exchange(KeyValueStore& store, const Member& self, ExchangeCall call,
                            std::string_view value, const Patience& patience);

 private:
  class Round;
  Meeting meeting_;
  std::vector<uint64_t> settled_;  // The ids of the tickets in the last verdict.
};

}  // namespace pjrt_bridge::internal
