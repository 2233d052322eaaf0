#pragma once

#include <cstdint>
#include <functional>
#include <span>

namespace marquet::core {

// It must not throw.
using PhaseTask = std::function<void(size_t phase, int64_t task)>;

// How many threads work on some phases. Each has a seat, and begins every phase with the share of that seat.
int seats_for(std::span<const int64_t> task_counts, int threads);
inline int64_t start_of_share(int64_t tasks, int64_t seat, int seats) { return (tasks * seat + seats - 1) / seats; }

// Runs the tasks of each phase once those of the phase before have finished. The caller works too, and the process's
// pooled threads help it when they are free; nothing ever waits for a thread that has not begun a task.
void run_phases(std::span<const int64_t> task_counts, int threads, const PhaseTask& task);

}  // namespace marquet::core
