#pragma once

#include <string_view>

#include "pjrt_bridge/options.h"
#include "pjrt_bridge/shape.h"

// The two XLA protobufs that PJRT makes a host handle. Linking protobuf for a dozen fields would
// clash with the copies inside torch and the plugins.
namespace pjrt_bridge::internal {

// For one replica on each device. `xla_options` are strings or bools, and override XLA_FLAGS.
std::string CompileOptionsProto(const std::vector<int>& device_ids, const Options& xla_options);

struct Signature {
  std::vector<Shape> parameters;
  std::vector<Shape> results;
  std::vector<int64_t> donatable;  // Parameters that the program may overwrite, in ascending order.
  bool plain = true;  // Only arrays of fixed shape go in and out: no tuple, token or dynamic size.
};

// The few fields that hold a program's signature. Empty unless `format` is "hlo" or
// "hlo_with_config".
std::string SignatureFields(std::string_view format, std::string_view program);

// From what SignatureFields() returned.
std::optional<Signature> ReadSignature(std::string_view fields);

}  // namespace pjrt_bridge::internal
