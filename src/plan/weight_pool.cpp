#include "plan/weight_pool.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace marquet::core {

std::shared_ptr<void> WeightPool::share(std::span<const std::byte> bytes, const Keep& keep) {
  const XXH128_hash_t digest = XXH3_128bits(bytes.data(), bytes.size());
  const std::array<uint64_t, 3> key{bytes.size(), digest.high64, digest.low64};
  {
    const std::lock_guard lock(mutex_);
    if (std::shared_ptr<void> known = kept_[key].lock()) {
      saved_bytes_ += std::ssize(bytes);
      return known;
    }
  }
  std::shared_ptr<void> made = keep();
  const std::lock_guard lock(mutex_);
  kept_[key] = made;
  return made;
}

int64_t WeightPool::saved_bytes() const {
  const std::lock_guard lock(mutex_);
  return saved_bytes_;
}

}  // namespace marquet::core
