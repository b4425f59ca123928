#include "discovery/device_request.h"

#include "base/lists.h"
#include "base/text.h"
#include "discovery/built_in.h"
#include "pjrt_bridge/connector.h"

namespace pjrt_bridge::internal {
namespace {

constexpr char kForms[] =
    "Use \"auto\", \"all\", a count such as 4, or indices such as [2, 0] or \"cuda:0,cuda:1\".";

Status Refuse(const std::string& text, const std::string& why, std::string hint = kForms) {
  return InvalidArgumentError(StrCat("Cannot use devices=", Quoted(Trim(text)), ": ", why, "."),
                              std::move(hint));
}

Status TooMany(const std::string& text) {
  return Refuse(text, StrCat("the limit is ", kMaxDevices, " devices on a host"),
                StrCat("Ask for at most ", kMaxDevices, ", with indices below that."));
}

StatusOr<DeviceRequest> ParseIndices(const std::string& text, const std::string& list) {
  if (std::count(list.begin(), list.end(), ',') > kMaxDevices) return TooMany(text);
  DeviceRequest request{DeviceRequest::Kind::kIndices, {}, ""};
  for (const std::string& entry : SplitList(list)) {
    size_t colon = entry.find(':');
    std::string number = entry;
    if (colon != entry.npos) {
      std::string name = CanonicalName(entry.substr(0, colon));
      if (name.empty()) return Refuse(text, StrCat(Quoted(entry), " names no accelerator"));
      if (CanMean(name, request.accelerator)) name = request.accelerator;
      if (!request.accelerator.empty() && !CanMean(request.accelerator, name)) {
        return Refuse(text, StrCat("it mixes ", request.accelerator, " and ", name, " devices"),
                      "A job runs on one accelerator: list devices of one kind.");
      }
      request.accelerator = name;
      number = Trim(entry.substr(colon + 1));
    }
    if (!IsDigits(number)) return Refuse(text, StrCat(Quoted(entry), " is not a device index"));
    int index = ParseInteger(number).value_or(kMaxDevices);
    if (index >= kMaxDevices) return TooMany(text);
    if (Contains(request.indices, index)) {
      return Refuse(text, StrCat("device ", index, " is repeated"), "List each device once.");
    }
    request.indices.push_back(index);
  }
  if (request.indices.empty()) return Refuse(text, "it lists no device");
  return request;
}

}  // namespace

StatusOr<DeviceRequest> ParseDevices(const std::string& text) {
  std::string form = Lower(Trim(text));
  if (form == "auto") return DeviceRequest{};
  if (form == "all" || form == "-1") return DeviceRequest{DeviceRequest::Kind::kAll, {}, ""};
  if (IsDigits(form)) {
    int count = ParseInteger(form).value_or(kMaxDevices + 1);
    if (count == 0) {
      return Refuse(text, "a number is a count of devices",
                    "For the device with index 0, pass [0] or \"0,\".");
    }
    if (count > kMaxDevices) return TooMany(text);
    return DeviceRequest{DeviceRequest::Kind::kCount, Iota(count), ""};
  }
  bool bracketed = form.size() >= 2 && form.front() == '[' && form.back() == ']';
  return ParseIndices(text, bracketed ? form.substr(1, form.size() - 2) : form);
}

StatusOr<int> ParseDeviceCount(const std::string& what, const std::string& text) {
  int count = ParseInteger(text).value_or(0);
  if (count >= 1 && count <= kMaxDevices) return count;
  return InvalidArgumentError(StrCat("Cannot use ", what, "=", Quoted(text), "."),
                              StrCat("Use a whole number from 1 to ", kMaxDevices, "."));
}

}  // namespace pjrt_bridge::internal
