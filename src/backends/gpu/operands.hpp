#pragma once

#include "backends/gpu/source.hpp"

// How an anchor's operands lie in memory.
namespace marquet::core::gpu {

// Where [g, n, p..., t..., c] lies in a contraction's input, and that input as a function of such points.
Index input_position(const Contraction& anchor, const Index& point);
Operand windows_of(const Node& contraction);

// The axis along which the operand's main load is most nearly contiguous; or -1. That is a gather, or else the
// largest of those that use the most axes.
int contiguous_axis(const KernelSource& source, const Operand& operand);
// The most lanes along the axis, up to `limit`, that make a vector of that load.
int operand_lanes(const KernelSource& source, const Operand& operand, int axis, int limit);

// The size in memory of what that load reads.
int element_bytes(const KernelSource& source, const Operand& operand);

}  // namespace marquet::core::gpu
