#include "base/parallel.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <mutex>
#include <thread>

#include "base/thread_pool.hpp"

namespace marquet::core {
namespace {

// In whole cores, rounded up; 0 if there is none. Control groups of version 2 and 1 keep it in different files.
int64_t container_quota() {
  int64_t quota = 0, period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? (quota + period - 1) / period : 0;
}

}  // namespace

int usable_cores() {
  static const int64_t quota = container_quota();
  cpu_set_t allowed;
  const int64_t cores =
      sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : std::thread::hardware_concurrency();
  return static_cast<int>(std::max<int64_t>(1, quota > 0 ? std::min(quota, cores) : cores));
}

void parallel_for(int64_t count, const std::function<void(int64_t)>& task) {
  // Tasks begin in order, so a caller can put the longest first.
  std::atomic<int64_t> next = 0;
  std::exception_ptr failure;
  std::once_flag first_failure;
  const int64_t seats = count <= 1 ? count : std::min<int64_t>(count, usable_cores());
  run_phases({&seats, 1}, static_cast<int>(seats), [&](size_t, int64_t) {
    try {
      for (int64_t n = next++; n < count; n = next++) task(n);
    } catch (...) {
      next = count;
      std::call_once(first_failure, [&] { failure = std::current_exception(); });
    }
  });
  if (failure) std::rethrow_exception(failure);
}

}  // namespace marquet::core
