#pragma once

#include <memory>
#include <vector>

#include "pjrt_bridge/buffer.h"

namespace pjrt_bridge {

namespace internal {
struct ExecutableState;
}

// A compiled program, one replica per device. Cheap to copy; keeps its client alive.
// May be run from several threads at once.
class PJRT_BRIDGE_API Executable {
 public:
  explicit Executable(std::shared_ptr<const internal::ExecutableState> state)
      : state_(std::move(state)) {}

  // This process's devices that it runs on, in replica order.
  const std::vector<Device>& devices() const;

  // What one replica takes and returns. Unimplemented if the plugin does not reveal it.
  StatusOr<std::vector<Shape>> inputs() const;
  StatusOr<std::vector<Shape>> outputs() const;

  // Starts the program with one list of arguments per device, and returns one list of results per
  // device without waiting for them. Arguments stay valid, except those that are donated. Returns
  // InvalidArgument for a wrong count, type, shape or device, and FailedPrecondition for an
  // argument that is used up, or that is to be donated while a view or another thread uses it. Such
  // a call uses nothing up.
  StatusOr<std::vector<std::vector<Buffer>>> Run(
      const std::vector<std::vector<const Buffer*>>& arguments) const;

 private:
  std::shared_ptr<const internal::ExecutableState> state_;
};

}  // namespace pjrt_bridge
