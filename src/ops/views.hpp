#pragma once

#include "ops/builder.hpp"

// Operators that only move elements. All but concat are maps, which fusion folds into their neighbours.
// Throughout ops/, a negative axis counts from the end and a bad argument throws Error.
namespace marquet::core {

// The axis as a position in [0, rank). The second form also refuses repeats.
int resolve_axis(int64_t axis, int rank);
std::vector<int> resolve_axes(const Integers& axes, int rank);
// first, first + 1, ..., last - 1.
Integers axis_range(int first, int last);
// A copy of a shape or an index with one entry changed, added or removed.
Shape replaced(Shape list, int position, Expr entry);
Shape inserted(Shape list, int position, Expr entry);
Shape removed(Shape list, int position);
// size / divisor, which must be whole. `what` names the size in the message.
Expr divide_evenly(Sizes& sizes, Expr size, Expr divisor, std::string_view what);
bool is_empty(Sizes& sizes, const Shape& shape);
bool is_empty(Tensor x);

// For messages: the shape in the run at hand.
Integers example_shape(Tensor x);
void require_rank(Tensor x, int rank, std::string_view what);
void require_rank_at_least(Tensor x, int rank, std::string_view what);
void require_shape(Tensor x, const Shape& shape, std::string_view what);

// result[index] = x[source(index)].
Tensor view(Tensor x, const Shape& shape, const std::function<Index(const Index&)>& source);

Tensor reshape(Tensor x, const Shape& shape);
// Merges axes [first, last) into one.
Tensor merge_axes(Tensor x, int first, int last);
// Replaces one axis by several whose extents multiply to it.
Tensor split_axis(Tensor x, int64_t axis, const Shape& extents);
Tensor squeeze(Tensor x, const Integers& axes);
// The axes are positions in the result.
Tensor unsqueeze(Tensor x, const Integers& axes);
// Reshapes a vector so that it broadcasts along `axis` of a tensor of the given rank. One element suits any axis.
Tensor along_axis(Tensor vector, int64_t axis, int rank);

// Axis n of the result is axis order[n] of x.
Tensor transpose(Tensor x, const Integers& order);
Tensor move_axis(Tensor x, int64_t from, int64_t to);
// Applies `work` with the given axes moved to the end, and moves them back. It must keep the rank.
Tensor with_axes_last(Tensor x, const Integers& axes, const std::function<Tensor(Tensor)>& work);

// NumPy's rule.
Shape broadcast_shapes(Sizes& sizes, const Shape& left, const Shape& right);
Tensor broadcast_to(Tensor x, const Shape& shape);
Tensor tile(Tensor x, const Shape& repeats);

// `count` positions from `start`, which must all exist. The step may be negative.
Tensor slice(Tensor x, int64_t axis, Expr start, Expr count, int64_t step = 1);
// Python's x[start:end:step]: the bounds may count from the end, and are clamped.
Tensor slice_between(Tensor x, int64_t axis, Expr start, Expr end, int64_t step = 1);
// One position of an axis, without that axis.
Tensor pick(Tensor x, int64_t axis, Expr position);
Tensor reverse(Tensor x, int64_t axis);
std::vector<Tensor> split(Tensor x, int64_t axis, const Shape& extents);
std::vector<Tensor> split_evenly(Tensor x, int64_t axis, int64_t parts);
Tensor concat(const std::vector<Tensor>& parts, int64_t axis);
// Joins along a new axis.
Tensor stack(const std::vector<Tensor>& parts, int64_t axis);

// What lies outside 1 2 3.
enum class Border : uint8_t {
  constant,    // v v 1 2 3 v v
  edge,        // 1 1 1 2 3 3 3
  mirror,      // 2 1 1 2 3 3 2
  mirror_101,  // 3 2 1 2 3 2 1
  wrap,        // 2 3 1 2 3 1 2
};
// One amount for each axis; a negative one crops. `fill` has one element of x's type, and is zero if missing.
Tensor pad(Tensor x, const Shape& before, const Shape& after, Border border = Border::constant,
           std::optional<Tensor> fill = {});

// Which of the position in the block and the channel varies more slowly along the deep axis.
enum class BlockOrder : uint8_t { blocks_first, depth_first };
// x is [batch, channels, spatial...], with one block extent for each spatial axis.
Tensor depth_to_space(Tensor x, const Integers& block, BlockOrder order);
Tensor space_to_depth(Tensor x, const Integers& block, BlockOrder order);

}  // namespace marquet::core
