#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

namespace marquet::core {

// A regular file, mapped for reading. Errors give the reason but not the path, which callers add.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }
  // Stops a part that has been read from counting as this process's memory. It can still be read again.
  void release(std::string_view part) const;

 private:
  std::string_view bytes_;
};

// A read-only copy of the bytes in a temporary file that has no name. Only the pages that are read take the process's
// memory, and the system can drop them again. Null if there is no room for the file.
std::shared_ptr<std::byte> copy_to_disk(std::string_view bytes, const MappedFile& source);
// As MappedFile::release, for all of such a copy. It does nothing to other memory.
void release_if_on_disk(const std::shared_ptr<std::byte>& data);

// Replaces `path` with the parts, end to end. Whatever happens meanwhile, it holds all of the old or all of the new.
void write_atomically(const std::filesystem::path& path, std::span<const std::string_view> parts);
inline void write_atomically(const std::filesystem::path& path, std::string_view contents) {
  write_atomically(path, std::span(&contents, 1));
}

}  // namespace marquet::core
