#pragma once

#include "ops/builder.hpp"

// ONNX's gathers and scatters. A negative index counts from the end, and one out of range fails the run.
namespace marquet::core {

// An integer read from data, as a position along an axis of this extent.
Expr position_from(Scalar index, Expr extent);
// The type to count in along an axis. Vector units and GPUs are much faster with i32 than with i64.
Type position_type(Sizes& sizes, Expr extent);
// An i64 to compare positions along an axis with, in that type. One outside the axis stays outside.
Scalar as_position(Scalar value, Sizes& sizes, Expr extent);

Tensor gather(Tensor x, Tensor indices, int64_t axis);
Tensor gather_elements(Tensor x, Tensor indices, int64_t axis);
Tensor gather_nd(Tensor x, Tensor indices, int64_t batch_axes = 0);

// Updates apply in order. With no `combine` they replace the element.
Tensor scatter_elements(Tensor x, Tensor indices, Tensor updates, int64_t axis, std::optional<Op> combine = {});
Tensor scatter_nd(Tensor x, Tensor indices, Tensor updates, std::optional<Op> combine = {});
// Writes each batch entry of `updates` along an axis of x from starts[b] on, and if circular, round the end.
Tensor overwrite(Tensor x, Tensor updates, Tensor starts, int64_t axis, bool circular = false);

// A new axis of extent `depth` that holds `on` at the index and `off` elsewhere, or everywhere if out of range.
Tensor one_hot(Tensor indices, Expr depth, int64_t axis, Tensor off, Tensor on);
// Reverses the first lengths[b] steps of each batch entry b.
Tensor reverse_sequences(Tensor x, Tensor lengths, int64_t batch_axis, int64_t time_axis);

}  // namespace marquet::core
