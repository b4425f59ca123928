#include "pjrt/api.h"

#include "base/text.h"

namespace pjrt_bridge::internal {

// Plugin::Load has checked that the three error functions exist.
Status TakeError(const PJRT_Api* api, PJRT_Error* error) {
  if (error == nullptr) return OkStatus();
  PJRT_ARGS(PJRT_Error_Message, message);
  message.error = error;
  api->PJRT_Error_Message(&message);
  PJRT_ARGS(PJRT_Error_GetCode, code);
  code.error = error;
  PJRT_Error* code_error = api->PJRT_Error_GetCode(&code);
  int number = code.code;
  bool known = code_error == nullptr && number > 0 && number <= PJRT_Error_Code_UNAUTHENTICATED;
  Status status(known ? static_cast<StatusCode>(number) : StatusCode::kUnknown,
                std::string(message.message, message.message_size));
  for (PJRT_Error* owned : {error, code_error}) {
    PJRT_ARGS(PJRT_Error_Destroy, destroy);
    destroy.error = owned;
    if (owned != nullptr) api->PJRT_Error_Destroy(&destroy);
  }
  return status;
}

Status MissingFunction(const PJRT_Api* api, const char* name) {
  return Status(StatusCode::kUnimplemented,
                StrCat("The plugin (PJRT API ", api->pjrt_api_version.major_version, ".",
                       api->pjrt_api_version.minor_version, ") does not provide ", name, "."),
                "Upgrade the plugin.");
}

Status EscapedException(const char* name, const std::exception& exception) {
  return Status(StatusCode::kInternal, StrCat("The plugin's ", name, " threw: ", exception.what()),
                "Report this to the plugin's makers.");
}

Status Await(const PJRT_Api* api, PJRT_Event* event) {
  if (event == nullptr) return OkStatus();
  PJRT_ARGS(PJRT_Event_Await, await);
  await.event = event;
  Status outcome = PJRT_CALL(api, PJRT_Event_Await, await);
  PJRT_ARGS(PJRT_Event_Destroy, destroy);
  destroy.event = event;
  Status destroyed = PJRT_CALL(api, PJRT_Event_Destroy, destroy);
  return outcome.ok() ? destroyed : outcome;
}

std::vector<PJRT_NamedValue> ToNamedValues(const Options& options) {
  std::vector<PJRT_NamedValue> values;
  for (const auto& [name, value] : options) {
    PJRT_NamedValue named = {};
    named.struct_size = PJRT_NamedValue_STRUCT_SIZE;
    named.name = name.data();
    named.name_size = name.size();
    named.value_size = 1;
    if (auto* text = std::get_if<std::string>(&value)) {
      named.type = PJRT_NamedValue_kString;
      named.string_value = text->data();
      named.value_size = text->size();
    } else if (auto* integer = std::get_if<int64_t>(&value)) {
      named.type = PJRT_NamedValue_kInt64;
      named.int64_value = *integer;
    } else if (auto* list = std::get_if<std::vector<int64_t>>(&value)) {
      named.type = PJRT_NamedValue_kInt64List;
      named.int64_array_value = list->data();
      named.value_size = list->size();
    } else if (auto* real = std::get_if<float>(&value)) {
      named.type = PJRT_NamedValue_kFloat;
      named.float_value = *real;
    } else {
      named.type = PJRT_NamedValue_kBool;
      named.bool_value = std::get<bool>(value);
    }
    values.push_back(named);
  }
  return values;
}

Options FromNamedValues(const PJRT_NamedValue* values, size_t count) {
  Options options;
  for (const PJRT_NamedValue* named = values; named != values + count; ++named) {
    std::string name(named->name, named->name_size);
    switch (named->type) {
      case PJRT_NamedValue_kString:
        options[name] = std::string(named->string_value, named->value_size);
        break;
      case PJRT_NamedValue_kInt64:
        options[name] = named->int64_value;
        break;
      case PJRT_NamedValue_kInt64List:
        options[name] = std::vector<int64_t>(named->int64_array_value,
                                             named->int64_array_value + named->value_size);
        break;
      case PJRT_NamedValue_kFloat:
        options[name] = named->float_value;
        break;
      case PJRT_NamedValue_kBool:
        options[name] = named->bool_value;
        break;
    }
  }
  return options;
}

Options PluginAttributes(const PJRT_Api* api) {
  PJRT_ARGS(PJRT_Plugin_Attributes, plugin);
  if (!PJRT_CALL(api, PJRT_Plugin_Attributes, plugin).ok()) return {};
  return FromNamedValues(plugin.attributes, plugin.num_attributes);
}

}  // namespace pjrt_bridge::internal
