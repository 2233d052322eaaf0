#include "base/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <system_error>

#include "base/context.hpp"

namespace marquet::core {
namespace {

void require_success(bool succeeded) {
  if (!succeeded) fail("{}", std::generic_category().message(errno));
}

class Descriptor {
 public:
  Descriptor(const std::filesystem::path& path, int flags) : number_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {
    require_success(number_ >= 0);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(number_); }

  int number() const { return number_; }

  void write_all(std::span<const std::string_view> parts) const {
    for (std::string_view rest : parts) {
      while (!rest.empty()) {
        const ssize_t written = write(number_, rest.data(), rest.size());
        require_success(written >= 0 || errno == EINTR);
        if (written > 0) rest.remove_prefix(written);
      }
    }
  }

 private:
  int number_;
};

void replace_file(const std::filesystem::path& path, std::span<const std::string_view> parts) {
  std::random_device random;
  const auto draft = path.parent_path() / fmt::format(".marquet-{:08x}{:08x}", random(), random());
  const Descriptor file(draft, O_WRONLY | O_CREAT | O_EXCL);
  try {
    struct stat old {};
    if (stat(path.c_str(), &old) == 0) require_success(fchmod(file.number(), old.st_mode & 0777) == 0);
    file.write_all(parts);
    require_success(fsync(file.number()) == 0);
    require_success(rename(draft.c_str(), path.c_str()) == 0);
  } catch (const Error&) {
    unlink(draft.c_str());
    throw;
  }
}

struct Unmap {
  void operator()(std::byte* start) const { munmap(start, length); }
  size_t length;
};

}  // namespace

MappedFile::MappedFile(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const Descriptor file(path, O_RDONLY | O_NONBLOCK);
  struct stat status {};
  require_success(fstat(file.number(), &status) == 0);
  require(S_ISREG(status.st_mode), "it is {}", S_ISDIR(status.st_mode) ? "a folder, not a file" : "not a regular file");
  if (status.st_size == 0) return;
  void* start = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  require_success(start != MAP_FAILED);
  bytes_ = {static_cast<const char*>(start), static_cast<size_t>(status.st_size)};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

void MappedFile::release(std::string_view part) const {
  const size_t into_page = (part.data() - bytes_.data()) % getpagesize();
  madvise(const_cast<char*>(part.data() - into_page), part.size() + into_page, MADV_DONTNEED);
}

std::shared_ptr<std::byte> copy_to_disk(std::string_view bytes, const MappedFile& source) {
  constexpr size_t chunk = size_t{64} << 10, overread = 64;
  const size_t length = bytes.size() + overread;
  // Passing this limit would end the process.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < length) return nullptr;
  try {
    std::error_code missing;
    const Descriptor file(std::filesystem::temp_directory_path(missing), O_TMPFILE | O_EXCL | O_RDWR);
    // The system keeps together what was written together, and maps all of it when one row is read.
    for (size_t start = 0; start < bytes.size(); start += chunk) {
      const std::string_view part = bytes.substr(start, chunk);
      file.write_all({&part, 1});
      if (start % (64 * chunk) == 0) source.release(bytes);
    }
    source.release(bytes);
    require_success(ftruncate(file.number(), static_cast<off_t>(length)) == 0);
    void* const start = mmap(nullptr, length, PROT_READ, MAP_PRIVATE, file.number(), 0);
    require_success(start != MAP_FAILED);
    return {static_cast<std::byte*>(start), Unmap{length}};
  } catch (const Error&) {
    return nullptr;
  }
}

void release_if_on_disk(const std::shared_ptr<std::byte>& data) {
  if (const auto* mapping = std::get_deleter<Unmap>(data)) madvise(data.get(), mapping->length, MADV_DONTNEED);
}

void write_atomically(const std::filesystem::path& path, std::span<const std::string_view> parts) {
  with_context("cannot write " + path.string(), [&] {
    std::error_code missing;
    // A pipe or a terminal has nothing to lose, and renaming over it would destroy it.
    if (is_other(status(path, missing))) {
      Descriptor(path, O_WRONLY).write_all(parts);
    } else {
      const auto target = canonical(path, missing);
      replace_file(missing ? path : target, parts);
    }
  });
}

}  // namespace marquet::core
