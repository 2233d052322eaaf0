#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace marquet::core {

// Zeroed memory that goes back to the system when it is freed. Large blocks lie on huge pages.
std::shared_ptr<std::byte> allocate_pages(int64_t bytes);

// Lays large arrays end to end on huge pages, which the system provides several times faster than small ones.
// Each array goes back to the system when it is freed, and has what allocate_bytes promises.
class PageSupply {
 public:
  PageSupply() = default;
  PageSupply(const PageSupply&) = delete;
  PageSupply& operator=(const PageSupply&) = delete;
  ~PageSupply();

  std::shared_ptr<std::byte> take(int64_t bytes);

 private:
  std::byte *next_ = nullptr, *end_ = nullptr;
};

}  // namespace marquet::core
