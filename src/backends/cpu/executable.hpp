#pragma once

#include "backends/cpu/machine.hpp"
#include "plan/device.hpp"

namespace marquet::core::cpu {

// Packs the plan's weights, letting go of each constant as soon as nothing needs it.
std::unique_ptr<Executable> make_executable(Plan& plan, std::shared_ptr<const Machine> machine,
                                            const CompileOptions& options);

}  // namespace marquet::core::cpu
