#include "backends/cuda/step.hpp"

#include <embedded/cuda_templates.hpp>

#include "backends/gpu/generate.hpp"

namespace marquet::core::cuda {
namespace {

gpu::Machine machine_of(const Hardware& hardware) {
  return {.dialect = gpu::cuda_dialect(), .units = hardware.units, .cluster = hardware.is_hopper() ? 8 : 1};
}

}  // namespace

std::vector<Candidate> plain_candidates(Plan& plan, const Kernel& kernel, const Hardware& hardware) {
  std::vector<Candidate> found;
  for (gpu::Candidate& candidate : gpu::candidates(plan, kernel, machine_of(hardware))) {
    found.emplace_back([candidate = std::move(candidate)] { return Step{candidate()}; });
  }
  return found;
}

std::vector<Candidate> candidates(Plan& plan, const Kernel& kernel, const Hardware& hardware) {
  std::vector<Candidate> found;
  if (kernel.node.as<Contraction>() != nullptr) found = contraction_candidates(plan, kernel, hardware);
  if (kernel.node.as<Attention>() != nullptr) found = attention_candidates(plan, kernel, hardware);
  return found.empty() ? plain_candidates(plan, kernel, hardware) : found;
}

std::string whole_source(const gpu::Launch& launch) { return std::string(embedded::launch_cuh) + launch.source; }

Target target_of(const Hardware& hardware) {
  Target target = gpu::target_of(machine_of(hardware));
  target.multiplies_fp8 = hardware.architecture >= 89;
  return target;
}

}  // namespace marquet::core::cuda
