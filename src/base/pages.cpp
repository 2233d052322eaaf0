#include "base/pages.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "base/array.hpp"
#include "base/error.hpp"

namespace marquet::core {
namespace {

constexpr int64_t huge_page = 2 << 20, overread = 256;

int64_t whole_pages(int64_t bytes) { return round_up(bytes + overread, getpagesize()); }

// The first `huge_bytes` lie on huge pages.
std::byte* map_pages(int64_t bytes, int64_t huge_bytes) {
  const int64_t slack = huge_bytes > 0 ? huge_page : 0;
  void* const block = mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(block != MAP_FAILED, "out of memory: cannot allocate {} bytes", bytes);
  if (slack == 0) return static_cast<std::byte*>(block);
  const auto before = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(block) % huge_page);
  std::byte* const start = static_cast<std::byte*>(block) + before;
  if (before > 0) munmap(block, before);
  munmap(start + bytes, slack - before);
  madvise(start, huge_bytes, MADV_HUGEPAGE);
  return start;
}

std::shared_ptr<std::byte> owned(std::byte* start, int64_t length) {
  return {start, [length](std::byte* pages) { munmap(pages, length); }};
}

}  // namespace

std::shared_ptr<std::byte> allocate_pages(int64_t bytes) {
  const int64_t huge_bytes = bytes >= huge_page / 2 ? round_up(bytes, huge_page) : 0;
  const int64_t length = whole_pages(std::max(bytes, huge_bytes));
  return owned(map_pages(length, huge_bytes), length);
}

PageSupply::~PageSupply() {
  if (next_ != end_) munmap(next_, end_ - next_);
}

std::shared_ptr<std::byte> PageSupply::take(int64_t bytes) {
  const int64_t length = whole_pages(bytes);
  if (length > end_ - next_) {
    const int64_t room = round_up(std::max(length, 32 * huge_page), huge_page);
    std::byte* const block = map_pages(room, room);
    if (next_ != end_) munmap(next_, end_ - next_);
    next_ = block;
    end_ = block + room;
  }
  next_ += length;
  return owned(next_ - length, length);
}

}  // namespace marquet::core
