#include "pjrt/cache_directory.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <tuple>

#include "base/sha256.h"
#include "base/text.h"

namespace pjrt_bridge::internal {
namespace {

constexpr int64_t kMostBytes = int64_t{2} << 30;
constexpr size_t kMostEntries = 10'000;
constexpr std::string_view kSuffix = ".pjrt";

struct Close {
  void operator()(DIR* directory) const { closedir(directory); }
  void operator()(FILE* file) const { std::fclose(file); }
};
// Files are reached through it, so that nobody can swap the directory after it was checked.
using Directory = std::unique_ptr<DIR, Close>;
using File = std::unique_ptr<FILE, Close>;

bool IsTrusted(const struct stat& about) {
  return (about.st_uid == geteuid() || about.st_uid == 0) && !(about.st_mode & (S_IWGRP | S_IWOTH));
}

std::error_code MakePrivate(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path.parent_path(), error);
  if (!error && mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) {
    error.assign(errno, std::generic_category());
  }
  return error;
}

StatusOr<Directory> Open(const std::string& path) {
  std::string refusal = StrCat("Cannot keep compiled programs in ", path, ": ");
  std::error_code error = MakePrivate(path);
  Directory directory(opendir(path.c_str()));
  struct stat about;
  if (directory == nullptr || fstat(dirfd(directory.get()), &about) != 0) {
    if (!error) error.assign(errno, std::generic_category());
    bool full = error.value() == ENOSPC || error.value() == EDQUOT;
    return Status(full ? StatusCode::kResourceExhausted : StatusCode::kFailedPrecondition,
                  StrCat(refusal, error.message(), "."),
                  "Name a directory that you can write to, in cache_dir or PJRT_BRIDGE_CACHE_DIR.");
  }
  if (!IsTrusted(about)) {
    return Status(StatusCode::kPermissionDenied,
                  refusal + "other users can write to it, and so could make you run their code.",
                  "Name a directory of your own, in cache_dir or PJRT_BRIDGE_CACHE_DIR. If this "
                  "one is yours, run `chmod go-w` on it.");
  }
  return directory;
}

File OpenIn(DIR* directory, const std::string& name, int flags, const char* mode) {
  int descriptor =
      openat(dirfd(directory), name.c_str(), flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0644);
  File file(descriptor < 0 ? nullptr : fdopen(descriptor, mode));
  if (file == nullptr && descriptor >= 0) close(descriptor);
  return file;
}

// An entry's file holds this digest, and then its bytes. The digest covers the key, so a file that
// was renamed fails the check just as a damaged one does.
std::string Seal(const std::string& key, std::string_view bytes) {
  return Sha256(key + Sha256(bytes));
}

// True of entries, and of what a killed writer left. The directory's other files are the user's.
bool IsOurs(std::string_view name) {
  return name.find_first_not_of("0123456789abcdef") == kSha256Digits &&
         StartsWith(name.substr(kSha256Digits), kSuffix);
}

void Evict(DIR* directory) {
  std::vector<std::tuple<time_t, long, off_t, std::string>> entries;
  while (const dirent* entry = readdir(directory)) {
    struct stat about;
    if (IsOurs(entry->d_name) &&
        fstatat(dirfd(directory), entry->d_name, &about, AT_SYMLINK_NOFOLLOW) == 0) {
      entries.emplace_back(about.st_mtim.tv_sec, about.st_mtim.tv_nsec, about.st_size,
                           entry->d_name);
    }
  }
  std::sort(entries.rbegin(), entries.rend());
  int64_t total = 0;
  for (size_t place = 0; place < entries.size(); ++place) {
    total += std::get<2>(entries[place]);
    if (total > kMostBytes || place >= kMostEntries) {
      unlinkat(dirfd(directory), std::get<3>(entries[place]).c_str(), 0);
    }
  }
}

}  // namespace

Status PrepareCacheDirectory(const std::string& path) { return Open(path).status(); }

std::optional<std::string> ReadCacheEntry(const std::string& path, const std::string& key) {
  StatusOr<Directory> directory = Open(path);
  if (!directory.ok()) return std::nullopt;
  File file = OpenIn(directory->get(), StrCat(key, kSuffix), O_RDONLY, "r");
  struct stat about;
  if (file == nullptr || fstat(fileno(file.get()), &about) != 0 || !IsTrusted(about) ||
      about.st_size <= off_t{kSha256Digits} || about.st_size > kMostBytes) {
    return std::nullopt;
  }
  std::string seal(kSha256Digits, '\0'), bytes(about.st_size - kSha256Digits, '\0');
  for (std::string* part : {&seal, &bytes}) {
    if (std::fread(part->data(), part->size(), 1, file.get()) != 1) return std::nullopt;
  }
  if (seal != Seal(key, bytes)) return std::nullopt;
  futimens(fileno(file.get()), nullptr);  // Marks it as used.
  return bytes;
}

void WriteCacheEntry(const std::string& path, const std::string& key, std::string_view bytes) {
  StatusOr<Directory> directory = Open(path);
  if (!directory.ok() || int64_t(bytes.size() + kSha256Digits) > kMostBytes) return;
  std::string name = StrCat(key, kSuffix), seal = Seal(key, bytes);
  std::string draft =
      StrCat(name, ".", getpid(), ".", std::chrono::system_clock::now().time_since_epoch().count());
  File file = OpenIn(directory->get(), draft, O_WRONLY | O_CREAT | O_EXCL, "w");
  if (file == nullptr) return;
  // Without fsync a power cut may damage the entry, which the seal then shows.
  bool whole = std::fwrite(seal.data(), seal.size(), 1, file.get()) == 1 &&
               std::fwrite(bytes.data(), bytes.size(), 1, file.get()) == 1 &&
               std::fclose(file.release()) == 0;
  int place = dirfd(directory->get());
  if (!whole || renameat(place, draft.c_str(), place, name.c_str()) != 0) {
    unlinkat(place, draft.c_str(), 0);
  }
  Evict(directory->get());
}

}  // namespace pjrt_bridge::internal
