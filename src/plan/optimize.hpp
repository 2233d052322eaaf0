#pragma once

#include "plan/plan.hpp"

namespace marquet::core {

// Runs the passes that the target and the options call for.
void optimize(Graph& graph, const Target& target, const PlanOptions& options);

}  // namespace marquet::core
