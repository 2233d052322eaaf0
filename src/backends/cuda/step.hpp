#pragma once

#include "backends/cuda/hardware.hpp"
#include "backends/gpu/source.hpp"

namespace marquet::core::cuda {

// In a launch's buffers, stands for its step's packed weights.
inline constexpr int packed_weights = -1;

// Another launch for a step, which takes the same parameters and suits the lower part of a bucket of sizes.
struct Variant {
  gpu::Launch launch;
  Expr size;
  int64_t largest;  // The variant is the better one up to this size.
};

// One way to run a kernel of the plan.
struct Step {
  gpu::Launch launch;
  std::vector<Variant> variants = {};  // For ever smaller sizes.
  int64_t packed_bytes = 0;
  // Gives nothing if the weights are out of range for the type that this step multiplies in.
  std::function<std::optional<Array>(const Plan&, const Kernel&)> pack = {};
};

// The launch's source, after what every CUDA kernel needs.
std::string whole_source(const gpu::Launch& launch);

Target target_of(const Hardware& hardware);

using Candidate = std::function<Step()>;

// The likeliest to be fastest first. Like gpu::candidates, they may add to the plan, so call them from one thread.
std::vector<Candidate> candidates(Plan& plan, const Kernel& kernel, const Hardware& hardware);
// Those that need no tensor cores.
std::vector<Candidate> plain_candidates(Plan& plan, const Kernel& kernel, const Hardware& hardware);
// Both are empty for a kernel that tensor cores cannot run.
std::vector<Candidate> contraction_candidates(Plan& plan, const Kernel& kernel, const Hardware& hardware);
std::vector<Candidate> attention_candidates(Plan& plan, const Kernel& kernel, const Hardware& hardware);

}  // namespace marquet::core::cuda
