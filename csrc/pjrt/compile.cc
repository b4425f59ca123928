#include <cstdio>

#include "base/lists.h"
#include "base/text.h"
#include "pjrt/compile_failure.h"
#include "pjrt/compiler_settings.h"
#include "pjrt/program.h"
#include "pjrt/protos.h"
#include "pjrt/quiet_logs.h"
#include "pjrt/state.h"

namespace pjrt_bridge::internal {
namespace {

PJRT_Program NewProgram() {
  PJRT_Program program = {};
  program.struct_size = PJRT_Program_STRUCT_SIZE;
  return program;
}

// PJRT has no call for a program's parameters, but the optimised program holds them.
std::string SignatureOf(const PJRT_Api* api, PJRT_Executable* executable) {
  PJRT_Program program = NewProgram();
  PJRT_ARGS(PJRT_Executable_OptimizedProgram, optimized);
  optimized.executable = executable;
  optimized.program = &program;
  if (!PJRT_CALL(api, PJRT_Executable_OptimizedProgram, optimized).ok()) return "";
  std::string code(program.code_size, '\0');
  program.code = code.data();
  if (!PJRT_CALL(api, PJRT_Executable_OptimizedProgram, optimized).ok()) return "";
  return SignatureFields({program.format, program.format_size}, code);
}

Status Describe(PJRT_Executable* unloaded, std::string_view signature,
                const CompileOptions& options, ExecutableState& state) {
  const PJRT_Api* api = state.client->api();
  state.signature = ReadSignature(signature);
  if (state.signature && !state.signature->plain) {
    return InvalidArgumentError(
        "Cannot run a program whose main takes or returns a tuple, a token or a dynamic shape.",
        "Pass and return tensors of fixed shape.");
  }
  if (options.donate) {
    if (!state.signature) {
      return Status(
          StatusCode::kUnimplemented,
          "Cannot donate: the plugin does not reveal which arguments a program overwrites.",
          "Leave donate out, or upgrade the plugin.");
    }
    state.donated = state.signature->donatable;
  }
  PJRT_ARGS(PJRT_Executable_NumOutputs, outputs);
  outputs.executable = unloaded;
  PJRT_BRIDGE_RETURN_IF_ERROR(PJRT_CALL(api, PJRT_Executable_NumOutputs, outputs));
  state.output_count = outputs.num_outputs;
  return OkStatus();
}

Status CheckRefusals(const CompilerTraits& compiler, std::string_view code) {
  for (const CompilerTraits::Refusal& refusal : compiler.refusals) {
    if (MentionsAny(code, refusal.words)) return refusal.status;
  }
  return OkStatus();
}

// The ids of `devices` in the order of the plugin's replicas. That is the caller's order, unless
// the compiler wants another and the program cannot tell the difference.
std::vector<int> ReplicaIds(const CompilerTraits& compiler, std::string_view code,
                            const std::vector<Device>& devices) {
  std::vector<int> ids;
  for (const Device& device : devices) ids.push_back(device.id());
  if (compiler.wants_ascending_devices && !MayDependOnReplicaOrder(code, ids.size())) {
    std::sort(ids.begin(), ids.end());
  }
  return ids;
}

StatusOr<PJRT_LoadedExecutable*> CallCompiler(const ClientState& client, std::string& code,
                                              const std::string& proto, size_t replica_count) {
  constexpr std::string_view kFormat = "mlir";
  PJRT_Program program = NewProgram();
  program.code = code.data();
  program.code_size = code.size();
  program.format = kFormat.data();
  program.format_size = kFormat.size();
  PJRT_ARGS(PJRT_Client_Compile, compile);
  compile.client = client.raw;
  compile.program = &program;
  compile.compile_options = proto.data();
  compile.compile_options_size = proto.size();
  NoteCompilerSettings(client.plugin->path());
  Status status = PJRT_CALL(client.api(), PJRT_Client_Compile, compile);
  if (!status.ok()) return ExplainCompileFailure(client, code, replica_count, status);
  return compile.executable;
}

// Takes the prepared `code` from the `cache`, if any, or else compiles it and puts it there.
StatusOr<Executable> Build(const std::shared_ptr<const ClientState>& client, std::string code,
                           const std::vector<Device>& devices, const CompileOptions& options,
                           const Options& xla_options, const std::optional<CompileCache>& cache) {
  auto state = std::make_shared<ExecutableState>();
  state->client = client;
  for (const Device& device : devices) {
    if (device.state().addressable) state->devices.push_back(device);
  }
  std::vector<int> ids = ReplicaIds(client->compiler, code, devices);
  for (int id : ids) {
    for (int place : Iota(state->devices.size())) {
      if (state->devices[place].id() == id) state->plugin_order.push_back(place);
    }
  }

  QuietLogs quiet;
  std::string proto = CompileOptionsProto(ids, xla_options), key;
  if (cache) key = cache->Key(*client, code, StrCat(options.donate, proto));
  std::optional<CompileCache::Loaded> kept = cache ? cache->Load(*client, key) : std::nullopt;
  if (kept) {
    state->raw = kept->executable;
  } else {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(state->raw, CallCompiler(*client, code, proto, ids.size()));
  }

  PJRT_ARGS(PJRT_LoadedExecutable_GetExecutable, unloaded);
  unloaded.loaded_executable = state->raw;
  PJRT_BRIDGE_RETURN_IF_ERROR(
      PJRT_CALL(client->api(), PJRT_LoadedExecutable_GetExecutable, unloaded));
  std::string signature = kept ? kept->signature : SignatureOf(client->api(), unloaded.executable);
  Status described = Describe(unloaded.executable, signature, options, *state);
  if (cache && !kept && described.ok()) cache->Store(*client, key, unloaded.executable, signature);
  PJRT_ARGS(PJRT_Executable_Destroy, destroy);
  destroy.executable = unloaded.executable;
  PJRT_BRIDGE_RETURN_IF_ERROR(PJRT_CALL(client->api(), PJRT_Executable_Destroy, destroy));
  PJRT_BRIDGE_RETURN_IF_ERROR(described);
  return Executable(std::move(state));
}

// Probes a CPU plugin once for each client. That happens at the first compile, so the probe never
// has to wait for a program of the user's to finish.
CompilerFaults FaultsOf(const std::shared_ptr<const ClientState>& state) {
  if (state->platform != "cpu") return CompilerFaults{};
  std::lock_guard lock(state->faults_mutex);
  if (!state->faults && state->cache) state->faults = state->cache->LoadFaults(*state);
  if (!state->faults) {
    Client client(state, {DevicesOf(state, true)[0]});
    StatusOr<Executable> probe =
        Build(state, std::string(kFaultProbe), client.devices(), {}, {}, {});
    StatusOr<CompilerFaults> found = probe.ok() ? FindFaults(client, *probe) : probe.status();
    if (!found.ok()) {
      std::fprintf(stderr,
                   "pjrt-bridge: this CPU plugin could not be checked for wrong values: %s\n",
                   found.status().message().c_str());
    } else if (state->cache) {
      state->cache->StoreFaults(*state, *found);
    }
    state->faults = found.ok() ? *found : CompilerFaults{};
  }
  return *state->faults;
}

}  // namespace

ExecutableState::~ExecutableState() {
  if (raw == nullptr) return;
  PJRT_ARGS(PJRT_LoadedExecutable_Destroy, destroy);
  destroy.executable = raw;
  (void)PJRT_CALL(client->api(), PJRT_LoadedExecutable_Destroy, destroy);
}

StatusOr<Executable> CompileProgram(const std::shared_ptr<const ClientState>& client,
                                    std::string_view given, const std::vector<Device>& devices,
                                    const CompileOptions& options) {
  PJRT_BRIDGE_RETURN_IF_ERROR(CheckNotForked());
  PJRT_BRIDGE_ASSIGN_OR_RETURN(std::string code, PrepareProgram(given, devices.size()));
  PJRT_BRIDGE_RETURN_IF_ERROR(CheckRefusals(client->compiler, code));
  CompilerFaults faults = FaultsOf(client);
  return Build(client, std::move(code), devices, options,
               Workarounds(faults, FirstXlaFlags(client->plugin->path())), client->cache);
}

}  // namespace pjrt_bridge::internal
