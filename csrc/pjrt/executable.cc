#include "base/lists.h"
#include "base/text.h"
#include "pjrt/state.h"

namespace pjrt_bridge {
namespace {

using internal::BufferState;

// Plugins compare only sizes in bytes, or nothing, and some abort on a mismatch.
Status CheckArguments(const std::vector<const Buffer*>& arguments, size_t expected_count,
                      const Device& device, const std::optional<internal::Signature>& signature) {
  if (arguments.size() != expected_count) {
    return InvalidArgumentError(
        StrCat("The program takes ", Counted(expected_count, "argument"), ", but device ",
               device.id(), " was given ", arguments.size(), "."),
        "A program from JAX takes the leaves of the arguments that it uses. If it was exported for "
        "several platforms, the platform's index comes first.");
  }
  for (size_t index = 0; index < arguments.size(); ++index) {
    const Buffer* buffer = arguments[index];
    if (buffer == nullptr || buffer->raw() == nullptr) {
      return InvalidArgumentError(StrCat("Argument ", index, " is null or was moved from."));
    }
    if (buffer->device() != device) {
      bool same_client = buffer->device().state().client == device.state().client;
      return InvalidArgumentError(
          StrCat("Argument ", index, " is on device ", buffer->device().id(),
                 same_client ? "" : " of another client", ", but its replica runs on device ",
                 device.id(), "."),
          "Put it on that device.");
    }
    if (signature && !(buffer->shape() == signature->parameters[index])) {
      return InvalidArgumentError(
          StrCat("Argument ", index, " is ", buffer->shape().ToString(), ", but the program takes ",
                 signature->parameters[index].ToString(), "."),
          "Convert it to that type and shape.");
    }
  }
  return OkStatus();
}

// One run's hold on its arguments. The CPU plugin can deadlock if one thread donates a buffer while
// another passes it, so the run counts as a reader of each argument that it does not donate.
class Holds {
 public:
  explicit Holds(size_t count) { kept_.reserve(count); }

  // If the run did not start, a donated buffer is usable again unless the plugin has deleted it.
  ~Holds() {
    for (BufferState* buffer : kept_) --buffer->readers;
    for (BufferState* buffer : donated_) {
      PJRT_ARGS(PJRT_Buffer_IsDeleted, ask);
      ask.buffer = buffer->raw;
      if (buffer->readers == BufferState::kOffered ||
          (PJRT_CALL(buffer->api(), PJRT_Buffer_IsDeleted, ask).ok() && !ask.is_deleted)) {
        buffer->readers = 0;
      }
    }
  }

  // Call it for a replica's donated arguments first, and then for those that it keeps.
  Status Admit(BufferState& buffer, int64_t index, bool donated) {
    int readers = buffer.readers;
    while (donated ? readers == 0 : readers >= 0) {
      if (buffer.readers.compare_exchange_weak(readers,
                                               donated ? BufferState::kOffered : readers + 1)) {
        (donated ? donated_ : kept_).push_back(&buffer);
        return OkStatus();
      }
    }
    if (readers == BufferState::kUsedUp) return internal::UsedUpError(StrCat("Argument ", index));
    if (Contains(donated_, &buffer)) {
      return InvalidArgumentError(
          StrCat("Cannot pass a buffer as argument ", index, " and also donate it as another."),
          "Put a second copy on the device.");
    }
    if (readers == BufferState::kOffered) {
      return FailedPreconditionError(StrCat("Another thread is donating argument ", index, "."),
                                     "Hold a lock of your own around the calls that use it.");
    }
    return FailedPreconditionError(
        StrCat("Cannot donate argument ", index,
               ": it has a live view, or another thread is reading it."),
        "Delete the arrays that you made from it with copy=False, or read it by copying.");
  }

  void NoteAllAdmitted() {
    for (BufferState* buffer : donated_) buffer->readers = BufferState::kUsedUp;
  }
  void NoteStarted() { donated_.clear(); }

 private:
  std::vector<BufferState*> kept_, donated_;
};

Status NoSignature() {
  return Status(StatusCode::kUnimplemented,
                "The plugin does not reveal what a program takes and returns.",
                "Read the types of the program's main, or upgrade the plugin.");
}

}  // namespace

const std::vector<Device>& Executable::devices() const { return state_->devices; }

StatusOr<std::vector<Shape>> Executable::inputs() const {
  if (!state_->signature) return NoSignature();
  return state_->signature->parameters;
}

StatusOr<std::vector<Shape>> Executable::outputs() const {
  if (!state_->signature) return NoSignature();
  return state_->signature->results;
}

StatusOr<std::vector<std::vector<Buffer>>> Executable::Run(
    const std::vector<std::vector<const Buffer*>>& arguments) const {
  const std::vector<Device>& devices = state_->devices;
  if (arguments.size() != devices.size()) {
    return InvalidArgumentError(StrCat("The program runs on ", Counted(devices.size(), "device"),
                                       ", but was given arguments for ", arguments.size(), "."),
                                "Call run() with one list of arguments per device.");
  }
  size_t input_count =
      state_->signature ? state_->signature->parameters.size() : arguments[0].size();
  const std::vector<int64_t>& donated = state_->donated;
  std::vector<int64_t> kept;
  kept.reserve(input_count);
  for (size_t index = 0; index < input_count; ++index) {
    if (!std::binary_search(donated.begin(), donated.end(), int64_t(index))) kept.push_back(index);
  }

  Holds holds(devices.size() * kept.size());
  size_t output_count = state_->output_count;
  std::vector<PJRT_Buffer*> inputs, outputs(devices.size() * output_count);
  inputs.reserve(devices.size() * input_count);
  std::vector<PJRT_Buffer* const*> input_lists;
  std::vector<PJRT_Buffer**> output_lists;
  for (int replica : state_->plugin_order) {
    PJRT_BRIDGE_RETURN_IF_ERROR(
        CheckArguments(arguments[replica], input_count, devices[replica], state_->signature));
    for (bool is_donated : {true, false}) {
      for (int64_t index : is_donated ? donated : kept) {
        PJRT_BRIDGE_RETURN_IF_ERROR(
            holds.Admit(*arguments[replica][index]->state_, index, is_donated));
      }
    }
    input_lists.push_back(inputs.data() + inputs.size());
    for (const Buffer* buffer : arguments[replica]) inputs.push_back(buffer->raw());
    output_lists.push_back(outputs.data() + replica * output_count);
  }

  holds.NoteAllAdmitted();

  PJRT_ExecuteOptions options = {};
  options.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE;
  options.non_donatable_input_indices = kept.data();
  options.num_non_donatable_input_indices = kept.size();
  PJRT_ARGS(PJRT_LoadedExecutable_Execute, execute);
  execute.executable = state_->raw;
  execute.options = &options;
  execute.argument_lists = input_lists.data();
  execute.num_devices = devices.size();
  execute.num_args = input_count;
  execute.output_lists = output_lists.data();
  PJRT_BRIDGE_RETURN_IF_ERROR(
      PJRT_CALL(state_->client->api(), PJRT_LoadedExecutable_Execute, execute));
  holds.NoteStarted();

  std::vector<std::vector<Buffer>> results(devices.size());
  Status failure;  // Every output is adopted even after a failure, so that none leaks.
  for (size_t index = 0; index < outputs.size(); ++index) {
    StatusOr<Buffer> buffer = Buffer::Adopt(outputs[index], devices[index / output_count]);
    if (buffer.ok()) {
      results[index / output_count].push_back(*std::move(buffer));
    } else {
      failure = buffer.status();
    }
  }
  PJRT_BRIDGE_RETURN_IF_ERROR(failure);
  return results;
}

}  // namespace pjrt_bridge
