#pragma once

#include "backends/cpu/products/panels.hpp"

// The ways of running a contraction.
namespace marquet::core::cpu {

// Multiplies windows of the input by panels of weights. For Multiplier::per_lane, the input has a channel for each
// column. With `flips_sign`, the input's bytes are of the other signedness than `factors` asks for.
Step direct_step(const Node& node, const Factors& factors, bool flips_sign, const Loading& loading);

// The side of the output tiles with which Winograd's algorithm is fastest, or 0 if it does not apply or does not pay.
int64_t winograd_side(const Node& node, const Loading& loading);
Step winograd_step(const Node& node, int64_t side, const Loading& loading);

}  // namespace marquet::core::cpu
