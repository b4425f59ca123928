#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

namespace pjrt_bridge {

// One of PJRT's typed values. Plugins refuse a value of the wrong type, so spell it out:
// int64_t{4}, std::string("bfc").
using Value = std::variant<std::string, int64_t, std::vector<int64_t>, float, bool>;

// Client-create options, and the attributes of plugins and devices.
using Options = std::map<std::string, Value>;

}  // namespace pjrt_bridge
