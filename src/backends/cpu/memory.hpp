#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "base/array.hpp"

namespace marquet::core {
struct CompileOptions;
}

namespace marquet::core::cpu {

// Holds packed weights end to end, in the order in which a run reads them.
class WeightStore {
 public:
  // Keeps what `fill` writes, or else equal bytes that another compilation of the model holds.
  const std::byte* add(int64_t bytes, const std::function<void(std::byte*)>& fill, const CompileOptions& options);
  int64_t bytes() const { return total_; }

 private:
  std::shared_ptr<std::byte> block_;
  std::vector<std::shared_ptr<void>> kept_;
  int64_t used_ = 0, room_ = 0, total_ = 0;
};

// A thread's stack of working memory. A copy continues from the same place, so a function that takes one by value
// gives back what it took by returning. The same sequence of requests gets the same addresses.
class Scratch {
 public:
  static Scratch of_this_thread();

  // Aligned to 64 bytes, with 64 more that can be read.
  template <class T = std::byte>
  T* take(int64_t count) {
    const int64_t bytes = (count * static_cast<int64_t>(sizeof(T)) + 63) & -64;
    if (bytes > end_ - next_) move_to_next_block(bytes);
    next_ += bytes;
    return reinterpret_cast<T*>(next_ - bytes);
  }

 private:
  void move_to_next_block(int64_t bytes);

  std::byte *next_ = nullptr, *end_ = nullptr;
  size_t blocks_used_ = 0;
};

}  // namespace marquet::core::cpu
