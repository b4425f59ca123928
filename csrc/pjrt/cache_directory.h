#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "pjrt_bridge/status.h"

// Compiled programs on disk, one file for each key, which is a Sha256(). Any number of threads and
// processes may share a directory. Every call checks it anew, since its files are run as code.
namespace pjrt_bridge::internal {

// Makes the directory if there is none. PermissionDenied if another user could write to it, and
// ResourceExhausted if the disk is full.
Status PrepareCacheDirectory(const std::string& path);

// Nothing if the entry is absent, damaged or not to be trusted.
std::optional<std::string> ReadCacheEntry(const std::string& path, const std::string& key);

// Stores all of `bytes` or nothing, and removes the least recently used entries beyond the limits.
void WriteCacheEntry(const std::string& path, const std::string& key, std::string_view bytes);

}  // namespace pjrt_bridge::internal
