#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "backends/cuda/driver.hpp"

namespace marquet::core::cuda {

using Memory = std::shared_ptr<void>;

// Rounds up by at most an eighth, so that sizes close to each other can share memory.
int64_t size_class(int64_t size);

// Keeps freed memory and gives it out again, because the driver's own calls wait for the whole GPU.
// Safe to call from many threads.
class Pool : public std::enable_shared_from_this<Pool> {
 public:
  explicit Pool(CUcontext context) : context_(context) {}

  // Goes back to the driver when it is freed.
  Memory allocate_new(int64_t bytes);
  // For memory that no work in any stream uses any more when it is freed.
  Memory allocate(int64_t bytes) { return take(bytes, false); }
  // For memory that a caller sees, and may let go of while their own kernels still read it.
  Memory lend(int64_t bytes) { return take(bytes, true); }

 private:
  Memory take(int64_t bytes, bool is_lent);
  Memory take_spare(int64_t bytes);
  void put_back(Memory memory, int64_t bytes, bool was_lent);
  void reclaim(bool at_once);

  CUcontext context_;
  std::mutex mutex_;
  std::multimap<int64_t, Memory> spare_, returned_;  // By size. The latter were lent, and may still be in use.
  int64_t spare_bytes_ = 0, returned_bytes_ = 0;
};

}  // namespace marquet::core::cuda
