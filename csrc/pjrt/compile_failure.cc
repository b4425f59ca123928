#include "pjrt/compile_failure.h"

#include "base/text.h"
#include "pjrt/bytecode.h"
#include "pjrt/program.h"

namespace pjrt_bridge::internal {
namespace {

struct Explanation {
  std::string cause;  // A sentence, or empty if the plugin's own words say it.
  std::string remedy;
};

// The newest StableHLO that the plugin reads; empty if it does not say.
std::vector<int64_t> StablehloVersionOf(const PJRT_Api* api) {
  Options attributes = PluginAttributes(api);
  auto* version = std::get_if<std::vector<int64_t>>(&attributes["stablehlo_current_version"]);
  return version != nullptr ? *version : std::vector<int64_t>();
}

Explanation ExplainUnreadBytecode(const PJRT_Api* api, std::string_view program) {
  std::optional<BytecodeFacts> facts = ReadBytecode(program);
  std::vector<int64_t> newest = StablehloVersionOf(api);
  if (facts && !newest.empty() && facts->stablehlo_version > newest) {
    return {StrCat("It is bytecode of StableHLO ", Join(facts->stablehlo_version, "."),
                   ", and the plugin reads only up to ", Join(newest, "."), "."),
            "Upgrade the plugin, or pass the program as text, as from exported.mlir_module()."};
  }
  return {"The plugin cannot read this bytecode.",
          "Check that the file is whole and was read in binary mode, or pass the program as text."};
}

Explanation ExplainCustomCall(const std::string& words) {
  if (MentionsAny(words, {"lapack_", "cusolver_", "hipsolver_"})) {
    return {"It calls a linear algebra routine that comes with jaxlib, not with the plugin.",
            "Do that step outside the program, with NumPy for example, or run the program in JAX. "
            "For a Cholesky factor or a triangular solve, export with platforms=[\"tpu\"], which "
            "writes operations that every plugin has."};
  }
  if (MentionsAny(words, {"callback"})) {
    return {"It calls back into the Python process that made it.",
            "Remove the callbacks, such as jax.debug.print and jax.pure_callback."};
  }
  return {"It has a custom call that this plugin does not provide.",
          "Export the program for this platform, and without the operation that is named."};
}

Explanation Explain(const ClientState& client, std::string_view program, const Status& failure) {
  const std::string& words = failure.message();
  for (const CompilerTraits::Remedy& remedy : client.compiler.remedies) {
    if (MentionsAny(words, {remedy.words})) return {"", remedy.hint};
  }
  if (MentionsAny(words, {"Failed to parse", "Failed to deserialize"})) {
    if (IsBytecode(program)) return ExplainUnreadBytecode(client.api(), program);
    return {"",
            "Correct the text at the place that is named. If a newer tool wrote it, upgrade the "
            "plugin."};
  }
  if (MentionsAny(words, {"FFI handler", "custom call to"})) return ExplainCustomCall(words);
  if (MentionsAny(words, {"`main` function"})) return {"", "Name the entry function @main."};
  if (MentionsAny(words, {"tensor<?", "x?x", "dynamism"})) {
    return {"It has a dimension of unknown size.",
            "Export it with fixed shapes, once for each size that you need."};
  }
  if (failure.code() == StatusCode::kUnimplemented) {
    return {"", "Write the program without that operation, or run it on another accelerator."};
  }
  if (failure.code() == StatusCode::kResourceExhausted) return {"", "Use smaller arrays."};
  return {"", "Correct what the plugin names. If the program is right, upgrade the plugin."};
}

}  // namespace

Status CheckIsMlir(std::string_view program) {
  if (StartsWith(program, "\xFF\xFE") || StartsWith(program, "\xFE\xFF")) {
    return InvalidArgumentError("Cannot compile the program: it is text in UTF-16.",
                                "Save it as UTF-8.");
  }
  // The container is a FlatBuffer, which begins with a small 32-bit offset.
  if (program.size() > 4 && program[3] == '\0' && program.find(kBytecodeMagic) != program.npos) {
    return InvalidArgumentError(
        "Cannot compile the whole of JAX's Exported.serialize(): the program is one part of it.",
        "Pass exported.mlir_module_serialized. For saved bytes, first get `exported` from "
        "jax.export.deserialize.");
  }
  if (StartsWith(program, "HloModule")) {
    return InvalidArgumentError("Cannot compile the program: it is HLO text, not StableHLO.",
                                "In JAX, pass jax.jit(f).lower(*args).as_text().");
  }
  return OkStatus();
}

Status ShardedProgramError() {
  return Status(StatusCode::kUnimplemented,
                "Cannot compile a program that is sharded over several devices, as by "
                "jax.shard_map or jax.pmap: compile runs a whole copy on each device.",
                "Export the function for one device and run it as replicas, or run it in JAX.");
}

Status ExplainCompileFailure(const ClientState& client, std::string_view program,
                             size_t device_count, const Status& failure) {
  if (IsWrittenForShards(program) && MentionsAny(failure.message(), {"xla.sdy.", "SPMD"})) {
    return ShardedProgramError();
  }
  auto [cause, remedy] = Explain(client, program, failure);
  std::string words = Trim(failure.message());
  return Status(failure.code(),
                StrCat("Cannot compile the program for ", Counted(device_count, "device"),
                       cause.empty() ? ": " : StrCat(". ", cause, "\nThe plugin says: "), words),
                remedy);
}

}  // namespace pjrt_bridge::internal
