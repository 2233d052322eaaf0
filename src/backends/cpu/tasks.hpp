#pragma once

#include <functional>

#include "backends/cpu/context.hpp"

namespace marquet::core::cpu {

// As run_phases, but gives each task a Context. After a fault or an exception, the remaining tasks are skipped.
[[nodiscard]] Fault run_tasks(std::span<const int64_t> task_counts, int threads, std::byte* const* buffers,
                              const std::function<void(size_t phase, int64_t task, const Context&)>& task);

}  // namespace marquet::core::cpu
