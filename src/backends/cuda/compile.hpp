#pragma once

#include "backends/cuda/context.hpp"
#include "backends/cuda/step.hpp"
#include "plan/device.hpp"

namespace marquet::core::cuda {

// A step that is ready to launch.
struct LoadedStep {
  gpu::Launch launch;
  Function function;
  std::vector<Memory> constants;  // For each of the launch's buffers. Null for one that is not constant.
  int64_t packed_bytes = 0;
  std::vector<std::pair<Variant, Function>> variants;
};

// Compiles each distinct source once, on all cores.
std::vector<Function> load_functions(Context& context, std::span<const gpu::Launch* const> launches,
                                     const DiskCache& cache);

// Kernels that are alike share a list of candidates.
struct Choices {
  std::vector<std::vector<Candidate>> lists;
  std::vector<size_t> list_of;  // By kernel.
};

// The place of the fastest in each list. Choices are kept in the disk cache.
std::vector<size_t> tune(Context& context, const Plan& plan, const Choices& choices, const CompileOptions& options);

// One step for each kernel.
std::vector<LoadedStep> compile_steps(Context& context, Plan& plan, const CompileOptions& options);

std::unique_ptr<Executable> make_executable(std::shared_ptr<Context> context, Plan& plan, std::vector<LoadedStep> steps,
                                            int threads);

}  // namespace marquet::core::cuda
