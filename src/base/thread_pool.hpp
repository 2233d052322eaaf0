#pragma once

#include <cstdint>
#include <functional>
#include <span>

namespace marquet::core {

// It must not throw.
using PhaseTask = std::function<void(size_t phase, int64_t task)>;

// Runs the tasks of each phase once those of the phase before have finished. The caller works too, and the process's
// pooled threads help it when they are free; nothing ever waits for a thread that has not begun a task.
void run_phases(std::span<const int64_t> task_counts, int threads, const PhaseTask& task);

}  // namespace marquet::core
