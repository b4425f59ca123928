// The callbacks through which a plugin uses a store. They must not read struct_size, which XLA
// leaves unset, and must always set the deleter, which XLA calls without testing it.
#include <cstring>

#include "pjrt/state.h"

namespace pjrt_bridge::internal {
namespace {

// A blocked plugin call cannot be interrupted, so no wait may be endless.
constexpr std::chrono::milliseconds kLongestWait = std::chrono::minutes(10);

template <typename Args>
KeyValueStore& StoreOf(const Args* args) {
  return *static_cast<KeyValueStore*>(args->user_arg);
}

template <typename Args>
std::string KeyOf(const Args* args) {
  return std::string(args->key, args->key_size);
}

template <typename Args>
PJRT_Error* Report(const Args* args, const Status& status) {
  if (status.ok()) return nullptr;
  std::string text =
      status.hint().empty() ? status.message() : status.message() + " " + status.hint();
  return (*args->callback_error)(static_cast<PJRT_Error_Code>(status.code()), text.data(),
                                 text.size());
}

template <typename Args>
PJRT_Error* Answer(Args* args, const std::string& value) {
  args->value = new char[value.size() + 1];
  std::memcpy(args->value, value.c_str(), value.size() + 1);
  args->value_size = value.size();
  args->value_deleter_callback = [](char* bytes) { delete[] bytes; };
  return nullptr;
}

PJRT_Error* Get(PJRT_KeyValueGetCallback_Args* args) {
  std::chrono::milliseconds asked(args->timeout_in_ms);
  StatusOr<std::string> value = StoreOf(args).Get(
      KeyOf(args), asked.count() < 0 ? kLongestWait : std::min(asked, kLongestWait));
  return value.ok() ? Answer(args, *value) : Report(args, value.status());
}

PJRT_Error* TryGet(PJRT_KeyValueTryGetCallback_Args* args) {
  StatusOr<std::optional<std::string>> value = StoreOf(args).TryGet(KeyOf(args));
  if (!value.ok()) return Report(args, value.status());
  return *value ? Answer(args, **value) : Report(args, NotFoundError("The key is not set."));
}

PJRT_Error* Put(PJRT_KeyValuePutCallback_Args* args) {
  return Report(args, StoreOf(args).Put(KeyOf(args), {args->value, args->value_size}));
}

}  // namespace

void AttachStore(KeyValueStore& store, PJRT_Client_Create_Args& args) {
  args.kv_get_callback = Get;
  args.kv_try_get_callback = TryGet;
  args.kv_put_callback = Put;
  args.kv_get_user_arg = args.kv_try_get_user_arg = args.kv_put_user_arg = &store;
}

}  // namespace pjrt_bridge::internal
