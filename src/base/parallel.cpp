#include "base/parallel.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <mutex>
#include <thread>
#include <vector>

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
  // A task that calls this again runs the inner tasks itself, so threads never multiply.
  thread_local bool nested = false;
  if (nested || count <= 1) {
    for (int64_t n = 0; n < count; ++n) task(n);
    return;
  }
  std::atomic<int64_t> next = 0;
  std::exception_ptr failure;
  std::once_flag first_failure;
  const auto work = [&] {
    nested = true;
    try {
      for (int64_t n = next++; n < count; n = next++) task(n);
    } catch (...) {
      next = count;
      std::call_once(first_failure, [&] { failure = std::current_exception(); });
    }
    nested = false;
  };
  {
    std::vector<std::jthread> helpers;
    for (int64_t n = std::min<int64_t>(count, usable_cores()); n > 1; --n) helpers.emplace_back(work);
    work();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace marquet::core
