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

// The first processor's model and features, by x86's names and Arm's. Empty without its features.
std::string Processor(const Host& host) {
  std::string all = host.Read("/proc/cpuinfo"), first = all.substr(0, all.find("\n\n"));
  std::string parts = FieldOf(first, "flags") + FieldOf(first, "Features");
  if (parts.empty()) return "";
  for (const char* field : {"vendor_id", "cpu family", "model", "CPU implementer", "CPU part"}) {
    parts += Part(FieldOf(first, field));
  }
  return parts;
}

}  // namespace

StatusOr<CompileCache> CompileCache::Open(const std::string& directory, const Options& options,
                                          const Host& host) {
  PJRT_BRIDGE_RETURN_IF_ERROR(PrepareCacheDirectory(directory));
  std::string processor = Processor(host);
  if (processor.empty()) {
    return Status(StatusCode::kUnavailable,
                  "Cannot keep compiled programs: /proc/cpuinfo does not list the CPU's features.");
  }
  return CompileCache(directory, Part(processor) + Part(options));
}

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

PJRT_LoadedExecutable* CompileCache::Load(const ClientState& client, const std::string& key) const {
  std::optional<std::string> bytes = ReadCacheEntry(directory_, key);
  if (!bytes) return nullptr;
  PJRT_ARGS(PJRT_Executable_DeserializeAndLoad, load);
  load.client = client.raw;
  load.serialized_executable = bytes->data();
  load.serialized_executable_size = bytes->size();
  bool loaded = PJRT_CALL(client.api(), PJRT_Executable_DeserializeAndLoad, load).ok();
  return loaded ? load.loaded_executable : nullptr;
}

void CompileCache::Store(const ClientState& client, const std::string& key,
                         PJRT_Executable* executable) const {
  PJRT_ARGS(PJRT_Executable_Serialize, save);
  save.executable = executable;
  if (!PJRT_CALL(client.api(), PJRT_Executable_Serialize, save).ok()) return;
  WriteCacheEntry(directory_, key, {save.serialized_bytes, save.serialized_bytes_size});
  save.serialized_executable_deleter(save.serialized_executable);
}

}  // namespace pjrt_bridge::internal
