#include "pjrt/compile_cache.h"

#include "base/sha256.h"
#include "base/text.h"
#include "pjrt/cache_directory.h"
#include "pjrt/compiler_settings.h"
#include "pjrt/state.h"

namespace pjrt_bridge::internal {
namespace {

// With its size in front, so that no two lists of parts give the same text.
std::string Part(std::string_view bytes) { return StrCat(bytes.size(), ":", bytes); }

std::string Part(const Options& options) {
  struct Bytes {
    std::string operator()(const std::string& text) const { return text; }
    std::string operator()(const std::vector<int64_t>& list) const { return Join(list); }
    std::string operator()(int64_t number) const { return StrCat(number); }
    std::string operator()(bool flag) const { return StrCat(flag); }
    std::string operator()(float real) const {
      return {reinterpret_cast<const char*>(&real), sizeof real};
    }
  };
  std::string parts;
  for (const auto& [name, value] : options) {
    parts += StrCat(Part(name), Part(StrCat(value.index(), std::visit(Bytes(), value))));
  }
  return Part(parts);
}

}  // namespace

CompileCache::CompileCache(std::string directory, const Options& options,
                           const std::string& processor)
    : directory_(std::move(directory)), setting_(Part(processor) + Part(options)) {}

std::string CompileCache::Key(const ClientState& client, std::string_view program,
                              std::string_view request) const {
  std::string parts =
      StrCat(Part(PJRT_BRIDGE_VERSION), setting_, Part(NoteCompilerSettings(client.plugin->path())),
             Part(PluginAttributes(client.api())), Part(client.platform),
             Part(client.platform_version), Part(Sha256(program)), Part(request));
  for (const DeviceState& device : client.devices) {
    parts += StrCat(Part(StrCat(device.id, " ", device.addressable, " ", device.kind)),
                    Part(device.attributes));
  }
  return Sha256(parts);
}

std::optional<CompileCache::Loaded> CompileCache::Load(const ClientState& client,
                                                       const std::string& key) const {
  std::string bytes = ReadCacheEntry(directory_, key).value_or("");
  size_t colon = bytes.find(':');
  std::optional<size_t> size = ParseInteger<size_t>(std::string_view(bytes).substr(0, colon));
  if (!size || colon == bytes.npos || *size >= bytes.size() - colon) return std::nullopt;
  std::string_view serialized = std::string_view(bytes).substr(colon + 1 + *size);
  PJRT_ARGS(PJRT_Executable_DeserializeAndLoad, load);
  load.client = client.raw;
  load.serialized_executable = serialized.data();
  load.serialized_executable_size = serialized.size();
  if (!PJRT_CALL(client.api(), PJRT_Executable_DeserializeAndLoad, load).ok()) return std::nullopt;
  return Loaded{load.loaded_executable, bytes.substr(colon + 1, *size)};
}

void CompileCache::Store(const ClientState& client, const std::string& key,
                         PJRT_Executable* executable, const std::string& signature) const {
  PJRT_ARGS(PJRT_Executable_Serialize, save);
  save.executable = executable;
  if (!PJRT_CALL(client.api(), PJRT_Executable_Serialize, save).ok()) return;
  WriteCacheEntry(directory_, key,
                  Part(signature).append(save.serialized_bytes, save.serialized_bytes_size));
  save.serialized_executable_deleter(save.serialized_executable);
}

std::optional<CompilerFaults> CompileCache::LoadFaults(const ClientState& client) const {
  std::string flags = ReadCacheEntry(directory_, Key(client, kFaultProbe, "faults")).value_or("");
  if (flags.size() != 2) return std::nullopt;
  return CompilerFaults{flags[0] == '1', flags[1] == '1'};
}

void CompileCache::StoreFaults(const ClientState& client, const CompilerFaults& faults) const {
  WriteCacheEntry(directory_, Key(client, kFaultProbe, "faults"),
                  StrCat(int{faults.folds_wrongly}, int{faults.drops_nans}));
}

}  // namespace pjrt_bridge::internal
