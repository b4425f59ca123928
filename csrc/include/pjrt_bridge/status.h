#pragma once

#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "pjrt_bridge/export.h"

namespace pjrt_bridge {

// Abseil's codes, which are also PJRT's.
enum class StatusCode {
  kOk = 0,
  kCancelled = 1,
  kUnknown = 2,
  kInvalidArgument = 3,
  kDeadlineExceeded = 4,
  kNotFound = 5,
  kAlreadyExists = 6,
  kPermissionDenied = 7,
  kResourceExhausted = 8,
  kFailedPrecondition = 9,
  kAborted = 10,
  kOutOfRange = 11,
  kUnimplemented = 12,
  kInternal = 13,
  kUnavailable = 14,
  kDataLoss = 15,
  kUnauthenticated = 16,
};

// Such as "INVALID_ARGUMENT".
PJRT_BRIDGE_API std::string StatusCodeToString(StatusCode code);

// Success, or an error: the message says what was asked and found, the hint what to do.
// Immutable and cheap to copy.
class [[nodiscard]] PJRT_BRIDGE_API Status {
 public:
  Status() = default;
  Status(StatusCode code, std::string message, std::string hint = "");

  bool ok() const { return error_ == nullptr; }
  StatusCode code() const;
  const std::string& message() const;
  const std::string& hint() const;

  // "CODE: message", then the hint on a line of its own.
  std::string ToString() const;

 private:
  struct Error;
  std::shared_ptr<const Error> error_;
};

PJRT_BRIDGE_API std::ostream& operator<<(std::ostream& out, const Status& status);

inline Status OkStatus() { return Status(); }
inline Status InvalidArgumentError(std::string message, std::string hint = "") {
  return Status(StatusCode::kInvalidArgument, std::move(message), std::move(hint));
}
inline Status NotFoundError(std::string message, std::string hint = "") {
  return Status(StatusCode::kNotFound, std::move(message), std::move(hint));
}
inline Status FailedPreconditionError(std::string message, std::string hint = "") {
  return Status(StatusCode::kFailedPrecondition, std::move(message), std::move(hint));
}
inline Status UnavailableError(std::string message, std::string hint = "") {
  return Status(StatusCode::kUnavailable, std::move(message), std::move(hint));
}

// A value, or the error that prevented it. Dereference it only when ok().
template <typename T>
class [[nodiscard]] StatusOr {
 public:
  StatusOr(Status status)
      : status_(status.ok() ? Status(StatusCode::kInternal, "StatusOr was given no value.")
                            : std::move(status)) {}

  template <typename U = T, typename = std::enable_if_t<std::is_convertible_v<U&&, T>>>
  StatusOr(U&& value) : value_(std::in_place, std::forward<U>(value)) {}

  bool ok() const { return value_.has_value(); }
  const Status& status() const { return status_; }

  T& operator*() & { return *value_; }
  const T& operator*() const& { return *value_; }
  T operator*() && { return *std::move(value_); }
  T* operator->() { return &*value_; }
  const T* operator->() const { return &*value_; }

 private:
  Status status_;
  std::optional<T> value_;
};

}  // namespace pjrt_bridge

// Returns from the calling function if the Status `expression` is an error.
#define PJRT_BRIDGE_RETURN_IF_ERROR(expression)              \
  do {                                                       \
    ::pjrt_bridge::Status pjrt_bridge_status = (expression); \
    if (!pjrt_bridge_status.ok()) return pjrt_bridge_status; \
  } while (false)

// Moves the value of the StatusOr `expression` into `target`, or returns its error.
#define PJRT_BRIDGE_ASSIGN_OR_RETURN(target, expression) \
  PJRT_BRIDGE_ASSIGN_AT_(__LINE__, target, expression)
#define PJRT_BRIDGE_ASSIGN_AT_(line, target, expression) \
  PJRT_BRIDGE_ASSIGN_NAMED_(line, target, expression)
#define PJRT_BRIDGE_ASSIGN_NAMED_(line, target, expression)                       \
  auto pjrt_bridge_result_##line = (expression);                                  \
  if (!pjrt_bridge_result_##line.ok()) return pjrt_bridge_result_##line.status(); \
  target = *std::move(pjrt_bridge_result_##line)
