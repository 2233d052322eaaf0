#pragma once

#include <algorithm>
#include <array>

#include "backends/cpu/simd/kernels.hpp"

namespace marquet::core::cpu {

// Takes the line from other cores' caches at once, which a prefetch for reading would leave to the store.
inline void prefetch_to_write(const void* address) {
#if defined(__x86_64__)
  asm volatile("prefetchw (%0)" ::"r"(address));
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
    total_ += count * (bytes + (bytes % 64 == 0 ? 0 : 32));
  }
  // Spreads all of it over this many rows of products.
  void pace(int64_t product_rows) { rate_ = total_ / product_rows + 1; }

  void advance(int64_t product_rows) {
    for (credit_ += rate_ * product_rows; credit_ > 0 && (next_ < end_ || start_row());) {
      const uintptr_t first = next_, last = std::min<uintptr_t>(end_, first + credit_);
      uintptr_t line = first;
      for (; line < last && is_written_; line += 64) prefetch_to_write(reinterpret_cast<const void*>(line));
      for (; line < last; line += 64) __builtin_prefetch(reinterpret_cast<const void*>(line), 0, 2);
      next_ = line;
      credit_ -= static_cast<int64_t>(line - first);
    }
  }

 private:
  bool start_row() {
    for (; current_ < added_; ++current_, row_ = 0) {
      const Region& region = regions_[current_];
      const int64_t* const offsets = region.rows.offsets;
      int64_t row = row_;
      while (row < region.count && offsets[row] < 0) ++row;
      if (row == region.count) continue;
      next_ = reinterpret_cast<uintptr_t>(region.rows.row<std::byte>(row)) & -64;
      // Rows that follow one another are taken as one.
      while (row + 1 < region.count && offsets[row + 1] == offsets[row] + region.bytes) ++row;
      end_ = reinterpret_cast<uintptr_t>(region.rows.row<std::byte>(row)) + region.bytes;
      is_written_ = region.is_written;
      row_ = row + 1;
      return true;
    }
    return false;
  }

  struct Region {
    Rows rows;
    int64_t count, bytes;
    bool is_written;
  };
  std::array<Region, 6> regions_;
  size_t added_ = 0, current_ = 0;
  int64_t row_ = 0, total_ = 0, rate_ = 0, credit_ = 0;
  uintptr_t next_ = 0, end_ = 0;
  bool is_written_ = false;
};

}  // namespace marquet::core::cpu
