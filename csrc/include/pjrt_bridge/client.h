#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "pjrt_bridge/executable.h"
#include "pjrt_bridge/plugin.h"

struct PJRT_Client;

namespace pjrt_bridge {

namespace internal {
struct ClientState;
}

struct CompileOptions {
  // Each run uses up the arguments that the program marks as donated, and may reuse their memory.
  bool donate = false;
};

// A PJRT client; Initialize() in runtime.h makes the process's one. Thread-safe.
// The plugin's client lives until the last Client, Device, Buffer and Executable is gone.
// In a forked child every call that needs the plugin returns FailedPrecondition.
class PJRT_BRIDGE_API Client {
 public:
  Client(std::shared_ptr<const internal::ClientState> state, std::vector<Device> devices);

  const std::string& platform() const;
  const std::string& platform_version() const;
  const Plugin& plugin() const;

  // This process's devices, in the order that they were asked for.
  const std::vector<Device>& devices() const { return devices_; }
  // The devices of every process that forms this client.
  const std::vector<Device>& global_devices() const { return global_devices_; }

  // Compiles StableHLO text or bytecode, one replica per device. Devices of other processes may be
  // listed, if those compile and run the same program.
  StatusOr<Executable> Compile(std::string_view program, const std::vector<Device>& devices,
                               const CompileOptions& options = {}) const;
  // The same for the program in a file. Returns NotFound if there is none.
  StatusOr<Executable> CompileFile(const std::string& path, const std::vector<Device>& devices,
                                   const CompileOptions& options = {}) const;

  // Copies `size` bytes of row-major data to `device`. `data` is not needed afterwards.
  StatusOr<Buffer> Put(const void* data, size_t size, const Shape& shape,
                       const Device& device) const;

  // Borrowed, for the calls that this class does not wrap.
  const PJRT_Api* api() const;
  PJRT_Client* raw() const;

 private:
  Status CheckOwns(const Device& device) const;

  std::shared_ptr<const internal::ClientState> state_;
  std::vector<Device> devices_;
  std::vector<Device> global_devices_;
};

}  // namespace pjrt_bridge
