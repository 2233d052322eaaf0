#pragma once

#include "backends/cpu/products/panels.hpp"

// The ways of running a contraction.
namespace marquet::core::cpu {

// Multiplies windows of the input by panels of weights.
Step direct_step(const Node& node, const Factors& factors, const Loading& loading);

// For a contraction that multiplies in f32: whether it pairs its steps.
Multiplier float_multiplier(const Node& node, const Loading& loading);

// Leaves out the taps that fall in a border of zeros, if they are many.
bool has_sparse_window(const Node& node, const Loading& loading);
Step sparse_window_step(const Node& node, const Factors& factors, const Loading& loading);

// The side of the output tiles with which Winograd's algorithm is fastest, or 0 if it does not apply or does not pay.
int64_t winograd_side(const Node& node, const Loading& loading);
Step winograd_step(const Node& node, int64_t side, const Factors& factors, const Loading& loading);

// The contraction with a column for every output of every group, if its groups are narrower than a vector.
std::optional<Node> as_depthwise(const Node& node, const Loading& loading);
Factors depthwise_factors(const Node& depthwise);
// A window of one point reads a view of the input, which then has the shape of the output.
Node without_idle_strides(Node node);
Step wide_product_step(const Node& original);

}  // namespace marquet::core::cpu
