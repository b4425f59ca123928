#pragma once

#include <string_view>

#include "pjrt_bridge/shape.h"

// The two XLA protobufs that PJRT makes a host handle. Linking protobuf for a dozen fields would
// clash with the copies inside torch and the plugins.
namespace pjrt_bridge::internal {

// A CompileOptionsProto for one replica on each device.
std::string CompileOptions(const std::vector<int>& device_ids);

struct Signature {
  std::vector<Shape> parameters;
  bool plain = true;  // Only arrays of fixed shape go in and out: no tuple, token or dynamic size.
};

// From a program in the format "hlo" or "hlo_with_config". Nothing if it is neither.
std::optional<Signature> ReadSignature(std::string_view format, std::string_view program);

}  // namespace pjrt_bridge::internal
