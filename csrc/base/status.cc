#include "pjrt_bridge/status.h"

#include <iterator>
#include <ostream>

#include "base/text.h"

namespace pjrt_bridge {
namespace {

const std::string& NoText() {
  static const auto* const kEmpty = new std::string();
  return *kEmpty;
}

}  // namespace

std::string StatusCodeToString(StatusCode code) {
  static constexpr const char* kNames[] = {"OK",
                                           "CANCELLED",
                                           "UNKNOWN",
                                           "INVALID_ARGUMENT",
                                           "DEADLINE_EXCEEDED",
                                           "NOT_FOUND",
                                           "ALREADY_EXISTS",
                                           "PERMISSION_DENIED",
                                           "RESOURCE_EXHAUSTED",
                                           "FAILED_PRECONDITION",
                                           "ABORTED",
                                           "OUT_OF_RANGE",
                                           "UNIMPLEMENTED",
                                           "INTERNAL",
                                           "UNAVAILABLE",
                                           "DATA_LOSS",
                                           "UNAUTHENTICATED"};
  size_t index = static_cast<size_t>(code);
  return index < std::size(kNames) ? kNames[index] : "UNKNOWN";
}

struct Status::Error {
  StatusCode code;
  std::string message;
  std::string hint;
};

Status::Status(StatusCode code, std::string message, std::string hint) {
  if (code == StatusCode::kOk) return;
  error_ = std::make_shared<const Error>(Error{code, std::move(message), std::move(hint)});
}

StatusCode Status::code() const { return ok() ? StatusCode::kOk : error_->code; }
const std::string& Status::message() const { return ok() ? NoText() : error_->message; }
const std::string& Status::hint() const { return ok() ? NoText() : error_->hint; }

std::string Status::ToString() const {
  if (ok()) return "OK";
  return StrCat(StatusCodeToString(code()), ": ", message(), hint().empty() ? "" : "\n", hint());
}

std::ostream& operator<<(std::ostream& out, const Status& status) {
  return out << status.ToString();
}

}  // namespace pjrt_bridge
