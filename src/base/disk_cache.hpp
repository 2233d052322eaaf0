#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace marquet::core {

class CarriedEntries;

// Keeps what is slow to make, such as compiled kernels, from one process to the next. Threads and processes may share
// it. It never throws: an entry that is damaged, or cannot be read or written, is a miss.
class DiskCache {
 public:
  // In MARQUET_CACHE_DIR, or else under the user's cache folder.
  DiskCache();
  // The entries used longest ago are dropped once all of them exceed `capacity` bytes.
  DiskCache(const std::filesystem::path& folder, uint64_t capacity);

  // The key must hold all that the value depends on, such as source, options and the compiler's version.
  std::optional<std::string> find(std::string_view key) const;
  void store(std::string_view key, std::string_view value) const;

  // The same cache, which looks among a model's own entries first.
  DiskCache carrying(std::shared_ptr<CarriedEntries> entries) const;
  // Whether a .marquet file is being written, so that what is already in memory must pass through here too.
  bool gathers() const;

 private:
  std::optional<std::string> read(std::string_view key) const;

  std::shared_ptr<CarriedEntries> carried_;
  std::filesystem::path folder_;
  uint64_t capacity_;
};

}  // namespace marquet::core
