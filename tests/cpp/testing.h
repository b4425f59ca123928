#pragma once

#include <boost/test/unit_test.hpp>

#include "pjrt_bridge/runtime.h"

namespace pjrt_bridge {

template <typename T>
T Must(StatusOr<T> result) {
  BOOST_REQUIRE_MESSAGE(result.ok(), result.status());
  return *std::move(result);
}

inline boost::test_tools::assertion_result Fails(const Status& status, StatusCode code,
                                                 const std::string& words) {
  boost::test_tools::assertion_result result(status.code() == code &&
                                             status.ToString().find(words) != std::string::npos);
  result.message() << "got " << status;
  return result;
}

inline InitOptions Cpu(const char* plugin, const std::string& devices) {
  InitOptions options;
  options.accelerator = "cpu";
  options.devices = devices;
  options.plugin = plugin;
  return options;
}

struct ShutsDown {
  ~ShutsDown() { Shutdown(); }
};

}  // namespace pjrt_bridge
