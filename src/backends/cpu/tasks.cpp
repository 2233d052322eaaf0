#include "backends/cpu/tasks.hpp"

#include <exception>

#include "base/thread_pool.hpp"

namespace marquet::core::cpu {

Fault run_tasks(std::span<const int64_t> task_counts, int threads, std::byte* const* buffers,
                const std::function<void(size_t phase, int64_t task, const Context&)>& task) {
  // Every phase of every call has a number of its own, by which a thread knows whose work its memory holds.
  static std::atomic<size_t> phases_so_far = 1;
  const size_t first_phase = phases_so_far.fetch_add(task_counts.size());
  std::atomic<Fault> fault = Fault::none;
  std::atomic<bool> has_failed = false;
  std::exception_ptr failure;
  run_phases(task_counts, threads, [&](size_t phase, int64_t number) {
    thread_local size_t last_phase = 0;
    thread_local int64_t kept = -1;
    if (last_phase != first_phase + phase) kept = -1;
    last_phase = first_phase + phase;
    try {
      if (!has_failed && fault == Fault::none) task(phase, number, {buffers, &fault, Scratch::of_this_thread(), &kept});
    } catch (...) {
      if (!has_failed.exchange(true)) failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
  return fault;
}

}  // namespace marquet::core::cpu
