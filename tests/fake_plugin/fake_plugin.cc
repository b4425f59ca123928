// A PJRT plugin that makes clients and devices, and computes nothing.
//
// FAKE_PLUGIN_FAULT injects one of: major, old, short, initialize, client, throw, crash, hang,
// gate. With "gate", a client is made only once the file FAKE_PLUGIN_GATE exists; FAKE_PLUGIN_GATE
// + ".waiting" shows that it is waiting. Each device's attributes are the client's options, the
// TPU_ variables at its creation, and "serial", which counts the clients made.
#include <pjrt_c_api.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <deque>
#include <fstream>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

struct PJRT_Error {
  PJRT_Error_Code code;
  std::string message;
};

struct PJRT_DeviceDescription {
  int id;
  int process_index;
  const std::vector<PJRT_NamedValue>* attributes;
};

struct PJRT_Device {
  PJRT_DeviceDescription description;
  bool addressable;
};

struct PJRT_Client {
  std::deque<std::string> texts;
  std::deque<std::vector<int64_t>> lists;
  std::vector<PJRT_NamedValue> attributes;
  std::deque<PJRT_Device> devices;
  std::vector<PJRT_Device*> pointers;
};

namespace {

std::atomic<int64_t> clients_made{0};

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool Fault(const char* name) { return Variable("FAKE_PLUGIN_FAULT") == name; }

void Keep(PJRT_Client& client, PJRT_NamedValue value) {
  value.name = client.texts.emplace_back(value.name, value.name_size).data();
  if (value.type == PJRT_NamedValue_kString) {
    value.string_value = client.texts.emplace_back(value.string_value, value.value_size).data();
  } else if (value.type == PJRT_NamedValue_kInt64List) {
    const int64_t* first = value.int64_array_value;
    value.int64_array_value = client.lists.emplace_back(first, first + value.value_size).data();
  }
  client.attributes.push_back(value);
}

PJRT_NamedValue Named(const std::string& name, PJRT_NamedValue_Type type) {
  PJRT_NamedValue value = {};
  value.name = name.data();
  value.name_size = name.size();
  value.type = type;
  return value;
}

void KeepSurroundings(PJRT_Client& client) {
  std::string name = "serial";
  PJRT_NamedValue serial = Named(name, PJRT_NamedValue_kInt64);
  serial.int64_value = ++clients_made;
  Keep(client, serial);
  for (char** entry = environ; *entry != nullptr; ++entry) {
    std::string text = *entry;
    if (text.rfind("TPU_", 0) != 0) continue;
    name = text.substr(0, text.find('='));
    PJRT_NamedValue variable = Named(name, PJRT_NamedValue_kString);
    variable.string_value = text.data() + name.size() + 1;
    variable.value_size = text.size() - name.size() - 1;
    Keep(client, variable);
  }
}

// An integer option, or the length of a list.
int64_t Option(const PJRT_Client_Create_Args* args, const std::string& name, int64_t fallback) {
  for (size_t index = 0; index < args->num_options; ++index) {
    const PJRT_NamedValue& option = args->create_options[index];
    if (std::string(option.name, option.name_size) != name) continue;
    return option.type == PJRT_NamedValue_kInt64 ? option.int64_value : option.value_size;
  }
  return fallback;
}

PJRT_CallbackError make_error = [](PJRT_Error_Code code, const char* message, size_t size) {
  return new PJRT_Error{code, std::string(message, size)};
};

// Keys and values are binary, as XLA's are.
std::string KeyOf(int node) { return std::string("devices/\0\xff/", 11) + std::to_string(node); }

template <typename Args>
Args StoreArgs(const std::string& key, void* user_arg) {
  Args args = {};
  args.key = key.data();
  args.key_size = key.size();
  args.callback_error = &make_error;
  args.user_arg = user_arg;
  return args;
}

PJRT_Error* Exchange(PJRT_Client_Create_Args* args, int node, std::vector<int>& counts) {
  std::string own_key = KeyOf(node), value = std::string(1, '\0') + std::to_string(counts[node]);
  std::string unset = "never put";
  auto probe = StoreArgs<PJRT_KeyValueTryGetCallback_Args>(unset, args->kv_try_get_user_arg);
  PJRT_Error* absent = args->kv_try_get_callback(&probe);
  if (absent == nullptr) return new PJRT_Error{PJRT_Error_Code_INTERNAL, "try_get found a key"};
  if (absent->code != PJRT_Error_Code_NOT_FOUND) return absent;
  delete absent;
  auto put = StoreArgs<PJRT_KeyValuePutCallback_Args>(own_key, args->kv_put_user_arg);
  put.value = value.data();
  put.value_size = value.size();
  if (PJRT_Error* error = args->kv_put_callback(&put)) return error;
  for (size_t other = 0; other < counts.size(); ++other) {
    std::string key = KeyOf(other);
    auto get = StoreArgs<PJRT_KeyValueGetCallback_Args>(key, args->kv_get_user_arg);
    get.timeout_in_ms = Option(args, "timeout_ms", 60000);
    if (PJRT_Error* error = args->kv_get_callback(&get)) return error;
    counts[other] = std::stoi(std::string(get.value + 1, get.value_size - 1));
    get.value_deleter_callback(get.value);
  }
  return nullptr;
}

PJRT_Error* InjectFault() {
  if (Fault("throw")) throw std::runtime_error("the fake is upset");
  if (Fault("crash")) {
    std::fprintf(stderr, "fake plugin: about to crash; token %s\n", Variable("HF_TOKEN").c_str());
    std::raise(SIGSEGV);
  }
  while (Fault("hang")) pause();
  if (Fault("gate")) {
    std::ofstream(Variable("FAKE_PLUGIN_GATE") + ".waiting").flush();
    while (access(Variable("FAKE_PLUGIN_GATE").c_str(), F_OK) != 0) usleep(1000);
  }
  return Fault("client") ? new PJRT_Error{PJRT_Error_Code_RESOURCE_EXHAUSTED, "the fake is full"}
                         : nullptr;
}

PJRT_Error* CreateClient(PJRT_Client_Create_Args* args) {
  if (PJRT_Error* error = InjectFault()) return error;
  std::string forced = Variable("FAKE_PLUGIN_DEVICES");
  int own = !forced.empty() ? std::stoi(forced)
                            : Option(args, "visible_devices", Option(args, "cpu_device_count", 1));
  int node = Option(args, "node_id", 0);
  std::vector<int> counts(Option(args, "num_nodes", 1), own);
  if (counts.size() > 1) {
    PJRT_Error* error = nullptr;
    std::thread([&] { error = Exchange(args, node, counts); }).join();  // Not the caller's thread.
    if (error != nullptr) return error;
  }
  auto* client = args->client = new PJRT_Client();
  for (size_t index = 0; index < args->num_options; ++index)
    Keep(*client, args->create_options[index]);
  KeepSurroundings(*client);
  for (int process = 0; process < int(counts.size()); ++process) {
    for (int index = 0; index < counts[process]; ++index) {
      PJRT_DeviceDescription description{int(client->devices.size()), process, &client->attributes};
      client->pointers.push_back(
          &client->devices.emplace_back(PJRT_Device{description, process == node}));
    }
  }
  return nullptr;
}

#define SLOT(name, ...)                             \
  api.name = [](name##_Args* args) -> PJRT_Error* { \
    __VA_ARGS__;                                    \
    return nullptr;                                 \
  }

PJRT_Api MakeApi() {
  PJRT_Api api = {};
  api.struct_size =
      Fault("short") ? offsetof(PJRT_Api, PJRT_Client_Create) : size_t{PJRT_Api_STRUCT_SIZE};
  api.pjrt_api_version.major_version = Fault("major") ? 1 : 0;
  api.pjrt_api_version.minor_version = Fault("old") ? 40 : PJRT_API_MINOR;
  api.PJRT_Error_Destroy = [](PJRT_Error_Destroy_Args* args) { delete args->error; };
  api.PJRT_Error_Message = [](PJRT_Error_Message_Args* args) {
    args->message = args->error->message.data();
    args->message_size = args->error->message.size();
  };
  SLOT(PJRT_Error_GetCode, args->code = args->error->code);
  SLOT(PJRT_Plugin_Initialize, (void)args; if (Fault("initialize")) return new PJRT_Error{
      PJRT_Error_Code_INTERNAL, "the fake is cold"});
  api.PJRT_Client_Create = CreateClient;
  SLOT(PJRT_Client_Destroy, delete args->client);
  SLOT(PJRT_Client_PlatformName, args->platform_name = "fake, unterminated";
       args->platform_name_size = 4);
  SLOT(PJRT_Client_PlatformVersion, args->platform_version = "1"; args->platform_version_size = 1);
  SLOT(PJRT_Client_Devices, args->devices = args->client->pointers.data();
       args->num_devices = args->client->pointers.size());
  SLOT(PJRT_Device_GetDescription, args->device_description = &args->device->description);
  SLOT(PJRT_Device_IsAddressable, args->is_addressable = args->device->addressable);
  SLOT(PJRT_Device_MemoryStats, args->bytes_in_use = 7; args->bytes_limit = 9;
       args->bytes_limit_is_set = true);
  SLOT(PJRT_DeviceDescription_Id, args->id = args->device_description->id);
  SLOT(PJRT_DeviceDescription_ProcessIndex,
       args->process_index = args->device_description->process_index);
  SLOT(PJRT_DeviceDescription_Kind, args->device_kind = "Fake"; args->device_kind_size = 4);
  SLOT(PJRT_DeviceDescription_Attributes,
       args->attributes = args->device_description->attributes->data();
       args->num_attributes = args->device_description->attributes->size());
  return api;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const PJRT_Api* GetPjrtApi() {
  static PJRT_Api api;
  api = MakeApi();
  return &api;
}
