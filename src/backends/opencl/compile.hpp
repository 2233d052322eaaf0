#pragma once

#include "backends/opencl/launcher.hpp"
#include "plan/device.hpp"

namespace marquet::core::opencl {

// Chooses and builds a step for each kernel of the plan.
std::vector<Step> compile_steps(Context& context, Plan& plan, const CompileOptions& options);

// Uploads the constants that the steps read, and lets go of the plan's.
std::unique_ptr<Executable> make_executable(std::shared_ptr<Context> context, Plan& plan, std::vector<Step> steps,
                                            const CompileOptions& options);

}  // namespace marquet::core::opencl
