#pragma once

#include <array>

#include "backends/cpu/simd/kernels.hpp"

namespace marquet::core::cpu {

// Takes the line from other cores' caches at once, which a prefetch for reading would leave to the store.
inline void prefetch_to_write(const void* address) {
#if defined(__x86_64__)
  asm volatile("prefetchw %a0" ::"p"(address));
#else
  __builtin_prefetch(address, 1);
#endif
}

// Memory that will be needed soon. Product kernels ask for it little by little, so that it travels while they compute.
class Lookahead {
 public:
  // Rows with negative offsets are passed over. Beyond a few regions, more are ignored.
  void add(Rows rows, int64_t count, int64_t bytes, bool is_written) {
    if (added_ == regions_.size()) return;
    regions_[added_++] = {rows, count, bytes, is_written};
    total_ += count * bytes;
  }
  // Spreads all of it over this many rows of products.
  void pace(int64_t product_rows) { rate_ = total_ / product_rows + 1; }

  void advance(int64_t product_rows) {
    int64_t credit = credit_ + rate_ * product_rows;
    while (credit > 0 && current_ < added_) {
      const Region region = regions_[current_];
      int64_t row = row_;
      for (; credit > 0 && row < region.count; ++row, credit -= region.bytes) {
        if (region.rows.offsets[row] < 0) continue;
        const auto start = reinterpret_cast<uintptr_t>(region.rows.row<std::byte>(row));
        for (uintptr_t line = start & -64; line < start + region.bytes; line += 64) {
          const auto* const address = reinterpret_cast<const void*>(line);
          region.is_written ? prefetch_to_write(address) : __builtin_prefetch(address, 0, 2);
        }
      }
      row_ = row < region.count ? row : (++current_, 0);
    }
    credit_ = credit;
  }

 private:
  struct Region {
    Rows rows;
    int64_t count, bytes;
    bool is_written;
  };
  std::array<Region, 6> regions_;
  size_t added_ = 0, current_ = 0;
  int64_t row_ = 0, total_ = 0, rate_ = 0, credit_ = 0;
};

}  // namespace marquet::core::cpu
