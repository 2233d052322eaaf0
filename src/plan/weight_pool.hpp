#pragma once

#include <array>
#include <functional>
#include <map>
#include <mutex>

#include "base/array.hpp"

namespace marquet::core {

// The weights of one model on one device. A model that is compiled for several sizes holds each only once.
class WeightPool {
 public:
  using Keep = std::function<std::shared_ptr<void>()>;

  // What `keep` gave for equal bytes before, if that is still in use; otherwise what it gives now.
  std::shared_ptr<void> share(std::span<const std::byte> bytes, const Keep& keep);
  // All that `share` has saved so far.
  int64_t saved_bytes() const;

 private:
  mutable std::mutex mutex_;
  std::map<std::array<uint64_t, 3>, std::weak_ptr<void>> kept_;  // By size and digest.
  int64_t saved_bytes_ = 0;
};

}  // namespace marquet::core
