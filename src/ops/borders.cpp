// The views that change an image's extents: borders, and blocks moved between space and depth.
#include <algorithm>

#include "ops/elementwise.hpp"
#include "ops/views.hpp"

namespace marquet::core {
namespace {

// The position inside [0, extent) that stands for one at most `reach` outside.
Expr fold_inside(Sizes& sizes, Expr position, Expr extent, Expr reach, Border border) {
  if (border == Border::edge) return clamp(position, 0, extent - 1);
  if (border == Border::wrap) return position % extent;
  const int repeats_edge = border == Border::mirror ? 1 : 0;
  const Expr half_period = extent - 1 + repeats_edge;
  if (!sizes.less(0, half_period)) return 0;
  // One reflection needs no division.
  const Expr folded =
      sizes.less(half_period, reach) ? position % (half_period * 2) : max(position, -position - repeats_edge);
  return min(folded, half_period * 2 - repeats_edge - folded);
}

// Splits the deep axis into the channel and the position in the block, and returns the channel first.
Index split_depth(Expr depth, Expr channels, const Shape& block, BlockOrder order) {
  if (order == BlockOrder::depth_first) return unflatten(depth, inserted(block, 0, channels));
  return inserted(unflatten(depth / channels, block), 0, depth % channels);
}

Shape checked_block(Tensor x, const Integers& block) {
  require_rank(x, static_cast<int>(block.size()) + 2, "the input");
  require(std::ranges::all_of(block, [](int64_t extent) { return extent > 0; }), "the block {} must be positive",
          block);
  return to_shape(block);
}

}  // namespace

Tensor pad(Tensor x, const Shape& before, const Shape& after, Border border, std::optional<Tensor> fill) {
  require(before.size() == x.shape().size() && after.size() == before.size(),
          "shape {} needs two amounts of padding for each axis, but has {} and {}", example_shape(x), before, after);
  Sizes& sizes = x.sizes();
  Shape shape = x.shape();
  std::vector<int> padded_axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (before[axis] == 0 && after[axis] == 0) continue;
    padded_axes.push_back(axis);
    shape[axis] = shape[axis] + before[axis] + after[axis];
    require(!sizes.less(shape[axis], 0), "padding {} and {} crops more than shape {} has", before, after,
            example_shape(x));
  }
  if (padded_axes.empty()) return x;

  if (border != Border::constant) {
    return view(x, shape, [&](Index index) {
      for (const int axis : padded_axes) {
        // Cropping comes first, so that what is cut off is not repeated.
        const auto cut = [&](Expr amount) { return sizes.less(amount, 0) ? -amount : 0; };
        const Expr first = cut(before[axis]), kept = x.extent(axis) - first - cut(after[axis]);
        require(sizes.less(0, kept), "axis {} of shape {} has nothing to repeat", axis, example_shape(x));
        const Expr reach = sizes.less(before[axis], after[axis]) ? after[axis] : before[axis];
        index[axis] = first + fold_inside(sizes, index[axis] - before[axis] - first, kept, reach, border);
      }
      return index;
    });
  }

  if (fill) {
    require_same_type(x, *fill);
    fill = is_constant_zero(*fill) ? std::nullopt : std::optional(reshape(*fill, {}));
  }
  if (is_empty(x)) return fill ? broadcast_to(*fill, shape) : filled(x.builder(), x.type(), shape, 0);
  return x.builder().generate(x.type(), shape, [&](Point& point) {
    Index index = point.index;
    Guards guards;
    for (const int axis : padded_axes) {
      index[axis] = index[axis] - before[axis];
      guards.push_back({index[axis], x.extent(axis)});
    }
    const Scalar element = point.at(x, index, guards);
    return fill ? select(point.inside(guards), element, point.at(*fill, {})) : element;
  });
}

Tensor depth_to_space(Tensor x, const Integers& block, BlockOrder order) {
  const Shape cell = checked_block(x, block);
  const Expr channels = divide_evenly(x.sizes(), x.extent(1), product(cell), "the channel count");
  Shape shape = replaced(x.shape(), 1, channels);
  for (size_t axis = 0; axis < cell.size(); ++axis) shape[axis + 2] = shape[axis + 2] * cell[axis];
  return view(x, shape, [&](Index index) {
    Expr place = 0;
    for (size_t axis = 0; axis < cell.size(); ++axis) {
      place = place * cell[axis] + index[axis + 2] % cell[axis];
      index[axis + 2] = index[axis + 2] / cell[axis];
    }
    index[1] = order == BlockOrder::blocks_first ? place * channels + index[1] : index[1] * product(cell) + place;
    return index;
  });
}

Tensor space_to_depth(Tensor x, const Integers& block, BlockOrder order) {
  const Shape cell = checked_block(x, block);
  Shape shape = replaced(x.shape(), 1, x.extent(1) * product(cell));
  for (size_t axis = 0; axis < cell.size(); ++axis) {
    shape[axis + 2] = divide_evenly(x.sizes(), shape[axis + 2], cell[axis], "a spatial extent");
  }
  return view(x, shape, [&](Index index) {
    const Index parts = split_depth(index[1], x.extent(1), cell, order);
    index[1] = parts[0];
    for (size_t axis = 0; axis < cell.size(); ++axis) index[axis + 2] = index[axis + 2] * cell[axis] + parts[axis + 1];
    return index;
  });
}

}  // namespace marquet::core
