#pragma once

#include "plan/plan.hpp"

namespace marquet::core::gpu {

// If a contraction's weights are constant, makes it read them from a buffer of their own: in the order [t..., c, g, o],
// or [g, o, t..., c] if `along_depth`. Quantized weights stay codes, in the latter order or the file's, and those of
// four bits or fewer go two to a byte.
void pack_weights(Plan& plan, Kernel& kernel, bool along_depth);

}  // namespace marquet::core::gpu
