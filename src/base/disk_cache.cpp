#include "base/disk_cache.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <vector>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/carried_entries.hpp"

namespace marquet::core {
namespace {

namespace fs = std::filesystem;
using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

constexpr uint64_t default_capacity = uint64_t{1} << 30;
// Entries are spread over folders that are bounded one by one, so that a store never lists the whole cache.
constexpr uint64_t shards = 64;
constexpr size_t digest_length = 32;

fs::path default_folder() {
  const auto variable = [](const char* name) {
    const char* value = secure_getenv(name);
    return fs::path(value != nullptr ? value : "");
  };
  if (fs::path chosen = variable("MARQUET_CACHE_DIR"); !chosen.empty()) return chosen;
  if (const fs::path caches = variable("XDG_CACHE_HOME"); caches.is_absolute()) return caches / "marquet";
  if (const fs::path home = variable("HOME"); home.is_absolute()) return home / ".cache/marquet";
  return {};
}

std::string digest(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

// Covers the key too, so that an entry under another's name is a miss.
std::string checksum(std::string_view key, std::string_view value) { return digest(digest(key) + digest(value)); }

fs::path entry_path(const fs::path& folder, std::string_view key) {
  return folder / fmt::format("{:02}", XXH3_64bits(key.data(), key.size()) % shards) / digest(key);
}

// Entries are code that will run, so trust only what nobody else can have written.
bool is_private(const struct stat& status) {
  return status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

bool is_private_folder(const fs::path& folder) {
  struct stat status {};
  return lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) && is_private(status);
}

bool make_private_folder(const fs::path& folder) {
  mkdir(folder.c_str(), S_IRWXU);
  return is_private_folder(folder);
}

// Files that a killed process left half-written age out like any other.
void trim(const fs::path& shard, uint64_t capacity) {
  struct Entry {
    fs::file_time_type used;
    uint64_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator file(shard, error); !error && file != fs::directory_iterator(); file.increment(error)) {
    std::error_code gone;
    const uint64_t bytes = file->file_size(gone);
    if (!gone) entries.push_back({file->last_write_time(gone), bytes, file->path()});
  }
  std::ranges::sort(entries, std::greater{}, &Entry::used);
  uint64_t total = 0;
  for (const Entry& entry : entries) {
    total += entry.bytes;
    if (total > capacity) fs::remove(entry.path, error);
  }
}

}  // namespace

DiskCache::DiskCache() : DiskCache(default_folder(), default_capacity) {}

DiskCache::DiskCache(const fs::path& folder, uint64_t capacity)
    : folder_(folder.empty() ? folder : folder / "marquet-kernels"), capacity_(capacity) {}

DiskCache DiskCache::carrying(std::shared_ptr<CarriedEntries> entries) const {
  DiskCache cache = *this;
  cache.carried_ = std::move(entries);
  return cache;
}

bool DiskCache::gathers() const { return carried_ && carried_->gathers(); }

std::optional<std::string> DiskCache::find(std::string_view key) const {
  std::optional<std::string> value = carried_ ? carried_->find(digest(key)) : std::nullopt;
  if (!value) value = read(key);
  if (value && carried_) carried_->add(digest(key), *value);
  return value;
}

std::optional<std::string> DiskCache::read(std::string_view key) const {
  const fs::path path = entry_path(folder_, key);
  if (!is_private_folder(folder_) || !is_private_folder(path.parent_path())) return {};
  const int descriptor = open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  const File file(fdopen(descriptor, "rb"), std::fclose);
  struct stat status {};
  if (!file || fstat(descriptor, &status) != 0 || !is_private(status)) return {};
  const auto bytes = static_cast<size_t>(status.st_size);
  if (bytes < digest_length || bytes > capacity_ / shards) return {};

  std::string entry(bytes, '\0');
  if (std::fread(entry.data(), 1, bytes, file.get()) != bytes) return {};
  std::string value = entry.substr(digest_length);
  if (!entry.starts_with(checksum(key, value))) return {};
  futimens(descriptor, nullptr);
  return value;
}

void DiskCache::store(std::string_view key, std::string_view value) const {
  if (carried_) carried_->add(digest(key), value);
  if (folder_.empty() || digest_length + value.size() > capacity_ / shards) return;
  const fs::path path = entry_path(folder_, key);
  std::error_code error;
  fs::create_directories(folder_.parent_path(), error);
  if (!make_private_folder(folder_) || !make_private_folder(path.parent_path())) return;

  const std::string entry = checksum(key, value).append(value);
  std::string temporary = path.string() + ".XXXXXX";
  const File file(fdopen(mkostemp(temporary.data(), O_CLOEXEC), "wb"), std::fclose);
  if (!file) return;
  const bool written =
      std::fwrite(entry.data(), 1, entry.size(), file.get()) == entry.size() && std::fflush(file.get()) == 0;
  if (!written || std::rename(temporary.c_str(), path.c_str()) != 0) fs::remove(temporary, error);
  trim(path.parent_path(), capacity_ / shards);
}

}  // namespace marquet::core
