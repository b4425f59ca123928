#pragma once

#include <string>

#include "pjrt_bridge/status.h"

struct PJRT_Api;

namespace pjrt_bridge {

// A loaded and initialised PJRT plugin. Plugins are never unloaded.
class PJRT_BRIDGE_API Plugin {
 public:
  // Loads the file once per process; thread-safe. Returns NotFound if there is no such file, and
  // FailedPrecondition if it is no usable plugin or this process was forked after a plugin was
  // loaded.
  static StatusOr<const Plugin*> Load(const std::string& path);

  const std::string& path() const { return path_; }
  // Such as "0.81".
  std::string api_version() const;
  const PJRT_Api* api() const { return api_; }

 private:
  Plugin(std::string path, const PJRT_Api* api) : path_(std::move(path)), api_(api) {}

  std::string path_;
  const PJRT_Api* api_;
};

}  // namespace pjrt_bridge
