#pragma once

#include "backends/gpu/generate.hpp"
#include "plan/device.hpp"

namespace marquet::core::gpu {

// Gives the seconds that each launch takes, or infinity for one that the device cannot run.
using Stopwatch = std::function<std::vector<double>(std::span<const Launch>)>;

// The fastest candidate. The choice is kept in the disk cache under `device`, which names the product and its driver.
// If candidates are timed and the options name a dump folder, their times are added to tuning.txt there.
Launch fastest(const std::vector<Candidate>& candidates, std::string_view device, const Stopwatch& stopwatch,
               const CompileOptions& options);

}  // namespace marquet::core::gpu
