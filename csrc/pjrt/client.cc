#include "base/text.h"
#include "pjrt/element_types.h"
#include "pjrt/program.h"
#include "pjrt/quiet_logs.h"
#include "pjrt/state.h"

namespace pjrt_bridge {
namespace internal {
namespace {

StatusOr<DeviceState> DescribeDevice(const ClientState& client, PJRT_Device* device) {
  const PJRT_Api* api = client.api();
  PJRT_ARGS(PJRT_Device_GetDescription, description);
  PJRT_ARGS(PJRT_Device_IsAddressable, addressable);
  description.device = addressable.device = device;
  PJRT_BRIDGE_RETURN_IF_ERROR(PJRT_CALL(api, PJRT_Device_GetDescription, description));
  PJRT_BRIDGE_RETURN_IF_ERROR(PJRT_CALL(api, PJRT_Device_IsAddressable, addressable));

  PJRT_ARGS(PJRT_DeviceDescription_Id, id);
  PJRT_ARGS(PJRT_DeviceDescription_ProcessIndex, process);
  PJRT_ARGS(PJRT_DeviceDescription_Kind, kind);
  PJRT_ARGS(PJRT_DeviceDescription_Attributes, attributes);
  id.device_description = process.device_description = kind.device_description =
      attributes.device_description = description.device_description;
  PJRT_BRIDGE_RETURN_IF_ERROR(PJRT_CALL(api, PJRT_DeviceDescription_Id, id));
  PJRT_BRIDGE_RETURN_IF_ERROR(PJRT_CALL(api, PJRT_DeviceDescription_ProcessIndex, process));
  PJRT_BRIDGE_RETURN_IF_ERROR(PJRT_CALL(api, PJRT_DeviceDescription_Kind, kind));
  PJRT_BRIDGE_RETURN_IF_ERROR(PJRT_CALL(api, PJRT_DeviceDescription_Attributes, attributes));
  return DeviceState{&client,
                     device,
                     id.id,
                     process.process_index,
                     addressable.is_addressable,
                     std::string(kind.device_kind, kind.device_kind_size),
                     FromNamedValues(attributes.attributes, attributes.num_attributes)};
}

Status DescribeClient(ClientState& client) {
  PJRT_ARGS(PJRT_Client_PlatformName, name);
  PJRT_ARGS(PJRT_Client_PlatformVersion, version);
  PJRT_ARGS(PJRT_Client_Devices, devices);
  name.client = version.client = devices.client = client.raw;
  PJRT_BRIDGE_RETURN_IF_ERROR(PJRT_CALL(client.api(), PJRT_Client_PlatformName, name));
  PJRT_BRIDGE_RETURN_IF_ERROR(PJRT_CALL(client.api(), PJRT_Client_PlatformVersion, version));
  PJRT_BRIDGE_RETURN_IF_ERROR(PJRT_CALL(client.api(), PJRT_Client_Devices, devices));
  client.platform.assign(name.platform_name, name.platform_name_size);
  client.platform_version.assign(version.platform_version, version.platform_version_size);
  for (size_t index = 0; index < devices.num_devices; ++index) {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(DeviceState device,
                                 DescribeDevice(client, devices.devices[index]));
    client.devices.push_back(std::move(device));
  }
  return OkStatus();
}

}  // namespace

ClientState::~ClientState() {
  if (raw == nullptr) return;
  PJRT_ARGS(PJRT_Client_Destroy, destroy);
  destroy.client = raw;
  (void)PJRT_CALL(api(), PJRT_Client_Destroy, destroy);
}

StatusOr<std::shared_ptr<const ClientState>> CreateClient(const Plugin& plugin,
                                                          const Options& options,
                                                          std::shared_ptr<KeyValueStore> store,
                                                          CompilerTraits compiler,
                                                          std::optional<CompileCache> cache) {
  auto client = std::make_shared<ClientState>();
  client->plugin = &plugin;
  client->store = std::move(store);
  client->compiler = std::move(compiler);
  client->cache = std::move(cache);
  std::vector<PJRT_NamedValue> values = ToNamedValues(options);
  PJRT_ARGS(PJRT_Client_Create, create);
  create.create_options = values.data();
  create.num_options = values.size();
  if (client->store != nullptr) AttachStore(*client->store, create);
  {
    QuietLogs quiet;
    PJRT_BRIDGE_RETURN_IF_ERROR(PJRT_CALL(plugin.api(), PJRT_Client_Create, create));
  }
  client->raw = create.client;
  PJRT_BRIDGE_RETURN_IF_ERROR(DescribeClient(*client));
  return client;
}

std::vector<Device> DevicesOf(const std::shared_ptr<const ClientState>& client,
                              bool only_addressable) {
  std::vector<Device> devices;
  for (const DeviceState& device : client->devices) {
    if (device.addressable || !only_addressable) {
      devices.emplace_back(std::shared_ptr<const DeviceState>(client, &device));
    }
  }
  return devices;
}

}  // namespace internal

Client::Client(std::shared_ptr<const internal::ClientState> state, std::vector<Device> devices)
    : state_(std::move(state)),
      devices_(std::move(devices)),
      global_devices_(internal::DevicesOf(state_, false)) {}

const std::string& Client::platform() const { return state_->platform; }
const std::string& Client::platform_version() const { return state_->platform_version; }
const Plugin& Client::plugin() const { return *state_->plugin; }
const PJRT_Api* Client::api() const { return state_->api(); }
PJRT_Client* Client::raw() const { return state_->raw; }

Status Client::CheckOwns(const Device& device) const {
  if (device.state().client == state_.get()) return OkStatus();
  return InvalidArgumentError(StrCat("Device ", device.id(), " belongs to another client."),
                              "After shutdown(), take the devices from the new client.");
}

StatusOr<Executable> Client::Compile(std::string_view program, const std::vector<Device>& devices,
                                     const CompileOptions& options) const {
  for (const Device& device : devices) {
    PJRT_BRIDGE_RETURN_IF_ERROR(CheckOwns(device));
    if (std::count(devices.begin(), devices.end(), device) > 1) {
      return InvalidArgumentError(StrCat("Cannot compile for device ", device.id(), " twice."),
                                  "List each device once.");
    }
  }
  auto is_ours = [](const Device& device) { return device.state().addressable; };
  if (std::none_of(devices.begin(), devices.end(), is_ours)) {
    return InvalidArgumentError("Cannot compile for none of this process's devices.",
                                "List at least one of devices().");
  }
  return internal::CompileProgram(state_, program, devices, options);
}

StatusOr<Executable> Client::CompileFile(const std::string& path,
                                         const std::vector<Device>& devices,
                                         const CompileOptions& options) const {
  PJRT_BRIDGE_ASSIGN_OR_RETURN(std::string program, internal::ReadProgram(path));
  return Compile(program, devices, options);
}

StatusOr<Buffer> Client::Put(const void* data, size_t size, const Shape& shape,
                             const Device& device) const {
  PJRT_BRIDGE_RETURN_IF_ERROR(CheckOwns(device));
  if (!device.state().addressable) {
    return InvalidArgumentError(StrCat("Device ", device.id(), " belongs to another process."),
                                "Put data on one of devices().");
  }
  if (shape.ByteSize() != size || (data == nullptr && size > 0)) {
    return InvalidArgumentError(
        StrCat("Cannot read ", data ? size : 0, " bytes as ", shape.ToString(), "."));
  }
  PJRT_ARGS(PJRT_Client_BufferFromHostBuffer, put);
  put.client = raw();
  put.data = data;
  put.type = internal::ToPjrtType(shape.type);
  put.dims = shape.dimensions.data();
  put.num_dims = shape.dimensions.size();
  put.host_buffer_semantics = PJRT_HostBufferSemantics_kImmutableOnlyDuringCall;
  put.device = device.state().raw;
  PJRT_BRIDGE_RETURN_IF_ERROR(PJRT_CALL(api(), PJRT_Client_BufferFromHostBuffer, put));
  StatusOr<Buffer> buffer = Buffer::Adopt(put.buffer, device);
  PJRT_BRIDGE_RETURN_IF_ERROR(internal::Await(api(), put.done_with_host_buffer));
  return buffer;
}

}  // namespace pjrt_bridge
