#include "pjrt/program.h"

#include "base/text.h"
#include "base/typed_path.h"
#include "pjrt/bytecode.h"
#include "pjrt/compile_failure.h"
#include "pjrt/program_text.h"

namespace pjrt_bridge::internal {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// Refuses a collective that names a replica beyond the last. XLA does so itself, except on one
// device, where it silently drops the collective.
Status CheckReplicas(std::string_view program, int64_t replica_count) {
  int64_t highest = IsBytecode(program)
                        ? ReadBytecode(program).value_or(BytecodeFacts{}).highest_replica
                        : HighestReplicaInText(program);
  if (highest < replica_count) return OkStatus();
  if (IsWrittenForShards(program)) return ShardedProgramError();
  return InvalidArgumentError(
      StrCat("Cannot compile the program for ", Counted(replica_count, "device"),
             ": its collectives name replica ", highest, "."),
      "List a device for each replica, as in compile(program, client.devices()).");
}

// A program can ask for its arguments and results in another order in memory, which changes no
// value. Our buffers always have the device's usual order, and a plugin would read one in the
// program's without a word. So the request is renamed to an attribute that means nothing. The new
// name has the same length, which keeps bytecode's offsets and the columns in errors right.
void DropLayoutRequests(std::string& program) {
  constexpr std::string_view kRequest = "mhlo.layout_mode", kIgnored = "pjrt.layout_mode";
  for (size_t at = 0; (at = program.find(kRequest, at)) != program.npos;) {
    program.replace(at, kRequest.size(), kIgnored);
  }
}

// Whether each replica_groups attribute is a single group, as its type shows: tensor<1x4xi64>.
bool HasOnlyWholeGroups(std::string_view text) {
  for (size_t at = 0; (at = text.find("replica_groups", at)) != text.npos; ++at) {
    std::string_view type = text.substr(std::min(text.find("tensor<", at), text.size()));
    if (!StartsWith(type, "tensor<1x") && !StartsWith(type, "tensor<0x")) return false;
  }
  return true;
}

}  // namespace

StatusOr<std::string> ReadProgram(const std::string& path) {
  std::string file = IsFile(path) ? path : TypedPath(path);
  std::string refusal = StrCat("Cannot compile the program in ", file, ": ");
  if (!IsFile(file)) {
    return NotFoundError(refusal + "there is no such file.",
                         "Name a file of StableHLO text or bytecode.");
  }
  if (std::optional<std::string> program = ReadFile(file)) return *std::move(program);
  return Status(StatusCode::kPermissionDenied, refusal + "the file cannot be opened.",
                "Check its permissions.");
}

StatusOr<std::string> PrepareProgram(std::string_view program, size_t replica_count) {
  if (StartsWith(program, kByteOrderMark)) program.remove_prefix(kByteOrderMark.size());
  PJRT_BRIDGE_RETURN_IF_ERROR(CheckIsMlir(program));
  if (!IsBytecode(program)) PJRT_BRIDGE_RETURN_IF_ERROR(CheckTextStructure(program));
  PJRT_BRIDGE_RETURN_IF_ERROR(CheckReplicas(program, replica_count));
  // MLIR's parser reads one byte past the end, so even an unchanged program needs this copy.
  std::string prepared(program);
  DropLayoutRequests(prepared);
  return prepared;
}

bool MentionsAny(std::string_view program, const std::vector<std::string>& words) {
  return std::any_of(words.begin(), words.end(),
                     [&](const std::string& word) { return program.find(word) != program.npos; });
}

bool IsWrittenForShards(std::string_view program) {
  return MentionsAny(program, {"manual_computation", "GlobalToLocalShape", "SPMDFullToShardShape"});
}

bool MayDependOnReplicaOrder(std::string_view program, size_t replica_count) {
  if (MentionsAny(program, {"replica_id", "all_gather", "all_to_all", "reduce_scatter",
                            "collective_", "send", "recv", "infeed", "outfeed", "custom_call"})) {
    return true;
  }
  if (replica_count <= 2 || !MentionsAny(program, {"all_reduce", "cross-replica-sum"})) {
    return false;
  }
  return IsBytecode(program) || !HasOnlyWholeGroups(program);
}

}  // namespace pjrt_bridge::internal
