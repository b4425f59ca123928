#include "pjrt_bridge/key_value_store.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "base/files.h"
#include "base/text.h"

namespace pjrt_bridge {
namespace {

// A file per key, renamed into place so that no reader sees half a value.
class DirectoryStore : public KeyValueStore {
 public:
  explicit DirectoryStore(std::string directory) : directory_(std::move(directory)) {}

  Status Put(const std::string& key, const std::string& value) override {
    std::filesystem::path path = PathOf(key);
    std::string draft = StrCat(path.string(), ".", syscall(SYS_gettid));
    std::error_code error;
    std::filesystem::create_directories(path.parent_path(), error);
    std::ofstream file(draft, std::ios::binary);
    file << value;
    file.close();
    if (file && std::rename(draft.c_str(), path.c_str()) == 0) return OkStatus();
    return UnavailableError(
        StrCat("Cannot write to the store in ", directory_, ": ", std::strerror(errno), "."));
  }

  StatusOr<std::optional<std::string>> TryGet(const std::string& key) override {
    return ReadFile(PathOf(key));
  }

 private:
  // The key in hexadecimal, cut into directories so that no name is too long.
  std::string PathOf(const std::string& key) const {
    constexpr char kDigits[] = "0123456789abcdef";
    constexpr size_t kBytesPerName = 100;
    std::string path = directory_;
    for (size_t index = 0; index < key.size(); ++index) {
      if (index % kBytesPerName == 0) path += '/';
      path += {kDigits[key[index] >> 4 & 15], kDigits[key[index] & 15]};
    }
    return path + "/value";
  }

  std::string directory_;
};

}  // namespace

KeyValueStore::~KeyValueStore() = default;

StatusOr<std::string> KeyValueStore::Get(const std::string& key,
                                         std::chrono::milliseconds timeout) {
  using std::chrono::milliseconds;
  constexpr milliseconds kLongestPause(50);
  auto start = std::chrono::steady_clock::now();
  for (milliseconds pause(1);; pause = std::min(pause * 2, kLongestPause)) {
    PJRT_BRIDGE_ASSIGN_OR_RETURN(std::optional<std::string> value, TryGet(key));
    if (value) return *value;
    auto waited =
        std::chrono::duration_cast<milliseconds>(std::chrono::steady_clock::now() - start);
    if (waited >= timeout) {
      return Status(StatusCode::kDeadlineExceeded,
                    StrCat("No process put ", Quoted(key), " within ", timeout.count(), " ms."),
                    "Every process of the job must call init(distributed=True) with one store.");
    }
    std::this_thread::sleep_for(pause);
  }
}

std::shared_ptr<KeyValueStore> MakeDirectoryStore(std::string directory) {
  return std::make_shared<DirectoryStore>(std::move(directory));
}

}  // namespace pjrt_bridge
