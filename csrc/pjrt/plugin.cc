#include "pjrt_bridge/plugin.h"

#include <dlfcn.h>
#include <signal.h>

#include <map>
#include <mutex>

#include "base/files.h"
#include "base/text.h"
#include "pjrt/api.h"
#include "pjrt/compiler_settings.h"

namespace pjrt_bridge {
namespace {

// Version 0.57 rearranged the table without changing the major version.
constexpr int kOldestMinorVersion = 57;
constexpr size_t kShortestTable = PJRT_STRUCT_SIZE(PJRT_Api, PJRT_Device_IsAddressable);

// libtpu replaces the SIGTERM handler with one that prints a stack trace and dies, which would
// cost a pre-empted job its checkpoint.
class KeepTermHandler {
 public:
  KeepTermHandler() { sigaction(SIGTERM, nullptr, &saved_); }
  ~KeepTermHandler() { sigaction(SIGTERM, &saved_, nullptr); }

 private:
  struct sigaction saved_;
};

Status Unusable(const std::string& path, const std::string& why, std::string hint) {
  return FailedPreconditionError(StrCat("Cannot use ", path, " as a PJRT plugin: ", why, "."),
                                 std::move(hint));
}

Status LoadFailure(const std::string& path, const std::string& reason) {
  size_t missing = reason.find(": cannot open shared object file");
  if (missing != reason.npos && reason.substr(0, missing) != path) {
    return Unusable(path, StrCat("it needs ", reason.substr(0, missing), ", which was not found"),
                    "Install that library, or add its directory to LD_LIBRARY_PATH.");
  }
  return Unusable(path, StrCat("it is not a library that this host can load (", reason, ")"),
                  "Name the plugin's .so file, built for this machine, or reinstall it.");
}

StatusOr<const PJRT_Api*> OpenTable(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr) return LoadFailure(path, dlerror());
  auto* get_api = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"));
  const PJRT_Api* api = get_api == nullptr ? nullptr : get_api();
  if (api == nullptr) {
    return Unusable(path, get_api ? "its GetPjrtApi returned nothing" : "it exports no GetPjrtApi",
                    "Name a PJRT C API plugin, such as libtpu.so. jaxlib's libraries are not.");
  }
  if (api->struct_size >= PJRT_STRUCT_SIZE(PJRT_Api, pjrt_api_version)) {
    const PJRT_Api_Version& version = api->pjrt_api_version;
    if (version.major_version != PJRT_API_MAJOR || version.minor_version < kOldestMinorVersion) {
      return Unusable(path,
                      StrCat("it speaks PJRT API version ", version.major_version, ".",
                             version.minor_version, ", and pjrt-bridge needs major version ",
                             PJRT_API_MAJOR, ", from ", PJRT_API_MAJOR, ".", kOldestMinorVersion),
                      "Upgrade whichever of the two is older.");
    }
  }
  if (api->struct_size < kShortestTable || !api->PJRT_Error_Destroy || !api->PJRT_Error_Message ||
      !api->PJRT_Error_GetCode) {
    return Unusable(path, "its function table is too short to make a client",
                    "Upgrade the plugin.");
  }
  return api;
}

}  // namespace

StatusOr<const Plugin*> Plugin::Load(const std::string& path) {
  PJRT_BRIDGE_RETURN_IF_ERROR(internal::CheckNotForked());
  if (!IsFile(path)) {
    return NotFoundError(StrCat("There is no PJRT plugin file at ", path, "."),
                         "Correct the path, or leave it out to use the installed plugin.");
  }
  std::string file = CanonicalPath(path);

  internal::PluginClaim claim;
  internal::NoteCompilerSettings(file);
  static auto* const mutex = new std::mutex();
  static auto* const loaded = new std::map<std::string, Plugin>();
  std::lock_guard lock(*mutex);
  if (auto known = loaded->find(file); known != loaded->end()) return &known->second;

  KeepTermHandler keep_term_handler;
  PJRT_BRIDGE_ASSIGN_OR_RETURN(const PJRT_Api* api, OpenTable(file));
  claim.Keep();
  PJRT_ARGS(PJRT_Plugin_Initialize, initialize);
  if (Status status = PJRT_CALL(api, PJRT_Plugin_Initialize, initialize); !status.ok()) {
    return Status(status.code(),
                  StrCat("The plugin ", file, " failed to start: ", status.message()),
                  status.hint());
  }
  return &loaded->emplace(file, Plugin(file, api)).first->second;
}

std::string Plugin::api_version() const {
  return StrCat(api_->pjrt_api_version.major_version, ".", api_->pjrt_api_version.minor_version);
}

}  // namespace pjrt_bridge
