#pragma once

#include <cstdint>
#include <functional>

namespace marquet::core {

// The cores this process may really use, given its affinity and its container's quota.
int usable_cores();

// Runs task(0) to task(count - 1) on all usable cores and rethrows the first failure. A task may call this again.
void parallel_for(int64_t count, const std::function<void(int64_t)>& task);

}  // namespace marquet::core
