#pragma once

#include "backends/gpu/source.hpp"

namespace marquet::core::gpu {

// What the generator wants of a plan.
Target target_of(const Machine& machine);

// The ways in which a kernel can run without matrix hardware, the likeliest to be fastest first.
// Each may add assumptions to the plan, and constants in another order, so call them from one thread, and upload the
// buffers that launches name rather than those that kernels do. They throw Error for what the machine cannot run.
using Candidate = std::function<Launch()>;
std::vector<Candidate> candidates(Plan& plan, const Kernel& kernel, const Machine& machine);

// The first candidate.
Launch generate(Plan& plan, const Kernel& kernel, const Machine& machine);

}  // namespace marquet::core::gpu
