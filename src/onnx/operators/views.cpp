#include <algorithm>

#include "onnx/operators/operators.hpp"

namespace marquet::core::onnx {
namespace {

Tensor reshape_node(Call& call) {
  const Tensor x = call.input(0);
  Sizes& sizes = x.sizes();
  Shape shape = sizes_in(call, 1);
  std::optional<size_t> inferred;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (sizes.less(0, shape[axis])) continue;
    if (sizes.equal(shape[axis], -1) && !inferred) {
      inferred = axis;
      continue;
    }
    const bool copies = call.integer("allowzero", 0) == 0;
    require(sizes.equal(shape[axis], 0) && (!copies || axis < x.shape().size()),
            "the new shape {} may have one -1, and a 0 only for an axis that input {} has", shape, example_shape(x));
    shape[axis] = copies ? x.shape()[axis] : 0;
  }
  if (inferred) {
    shape[*inferred] = 1;
    shape[*inferred] = divide_evenly(sizes, product(x.shape()), product(shape), "the number of elements");
  }
  return reshape(x, shape);
}

Tensor flatten_node(Call& call) {
  const Tensor x = call.input(0);
  const int64_t axis = call.integer("axis", 1);
  const int cut = axis == x.rank() ? x.rank() : resolve_axis(axis, x.rank());
  return reshape(x, {product(part_of(x.shape(), 0, cut)), product(part_of(x.shape(), cut, x.rank()))});
}

Tensor squeeze_node(Call& call) {
  const Tensor x = call.input(0);
  if (const std::optional<Integers> axes = integers_from(call, "axes", 1); axes && !axes->empty())
    return squeeze(x, *axes);
  Integers axes = axis_range(0, x.rank());
  std::erase_if(axes, [&](int64_t axis) { return !x.sizes().equal(x.extent(axis), 1); });
  return squeeze(x, axes);
}

Tensor transpose_node(Call& call) {
  Integers reversed = axis_range(0, call.input(0).rank());
  std::ranges::reverse(reversed);
  return transpose(call.input(0), call.integers("perm", reversed));
}

Tensor expand(Call& call) {
  const Shape shape = checked_shape(call, sizes_in(call, 1));
  return broadcast_to(call.input(0), broadcast_shapes(call.builder.sizes(), call.input(0).shape(), shape));
}

Tensor slice_node(Call& call) {
  Tensor x = call.input(0);
  const Shape starts = call.opset() < 10 ? to_shape(call.integers("starts")) : sizes_in(call, 1);
  const Shape ends = call.opset() < 10 ? to_shape(call.integers("ends")) : sizes_in(call, 2);
  const Integers axes = integers_from(call, "axes", 3).value_or(axis_range(0, static_cast<int>(starts.size())));
  const Integers steps = call.has_input(4) ? integers_in(call, 4) : Integers(starts.size(), 1);
  require(ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
          "starts {}, ends {}, axes {} and steps {} must have one length", starts, ends, axes, steps);
  for (size_t entry = 0; const int axis : resolve_axes(axes, x.rank())) {
    x = slice_between(x, axis, starts[entry], ends[entry], steps[entry]);
    ++entry;
  }
  return x;
}

void split_node(Call& call) {
  const Tensor x = call.input(0);
  const int axis = resolve_axis(call.integer("axis", 0), x.rank());
  const auto count = std::ssize(call.node.outputs);
  Shape extents = sizes_from(call, "split", 1).value_or(Shape{});
  if (extents.empty() && count > 0) {
    const Expr whole = x.extent(axis);
    const Expr each =
        call.opset() < 18 ? divide_evenly(x.sizes(), whole, count, "the axis to split") : ceil_div(whole, count);
    extents = joined(Shape(count - 1, each), {whole - each * (count - 1)});
  }
  require(std::ssize(extents) == count && call.integer("num_outputs", count) == count,
          "the node has {} outputs, but splits into another number of parts", count);
  for (const Tensor part : split(x, axis, extents)) call.give(part);
}

Tensor pad_node(Call& call) {
  const Tensor x = call.input(0);
  const Shape amounts = call.opset() < 11 ? to_shape(call.integers("pads")) : sizes_in(call, 1);
  const std::vector<int> axes =
      resolve_axes(call.has_input(3) ? integers_in(call, 3) : axis_range(0, x.rank()), x.rank());
  require(amounts.size() == 2 * axes.size(), "pads is {}, but must have two entries for each of {} axes", amounts,
          axes.size());
  Shape before(x.rank()), after(x.rank());
  for (size_t entry = 0; entry < axes.size(); ++entry) {
    before[axes[entry]] = amounts[entry];
    after[axes[entry]] = amounts[entry + axes.size()];
  }
  constexpr std::array borders{Border::constant, Border::edge, Border::mirror_101, Border::wrap};
  const Border border = borders[call.choice("mode", {"constant", "edge", "reflect", "wrap"}, "constant")];
  if (call.has_input(2) && !is_empty(call.input(2))) return pad(x, before, after, border, scalar_in(call, 2));
  if (call.has("value")) return pad(x, before, after, border, filled(call.builder, x.type(), {}, call.real("value")));
  return pad(x, before, after, border);
}

Tensor center_crop_pad(Call& call) {
  const Tensor x = call.input(0);
  const Shape extents = sizes_in(call, 1);
  const std::vector<int> axes = resolve_axes(call.integers("axes", axis_range(0, x.rank())), x.rank());
  require(extents.size() == axes.size(), "the shape {} must have {} entries", extents, axes.size());
  Shape before(x.rank()), after(x.rank());
  for (size_t entry = 0; entry < axes.size(); ++entry) {
    const Expr growth = extents[entry] - x.extent(axes[entry]);
    before[axes[entry]] = x.sizes().less(growth, 0) ? -(-growth / 2) : growth / 2;
    after[axes[entry]] = growth - before[axes[entry]];
  }
  return pad(x, before, after);
}

Tensor shape_node(Call& call) {
  const Shape& shape = call.input(0).shape();
  const auto bound = [rank = std::ssize(shape)](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = bound(call.integer("start", 0)), end = bound(call.integer("end", std::ssize(shape)));
  return integer_vector(call.builder, part_of(shape, start, std::max(start, end)));
}

BlockOrder block_order(const Call& call) { return static_cast<BlockOrder>(call.choice("mode", {"DCR", "CRD"}, "DCR")); }

}  // namespace

void add_view_operators(OperatorTable& table) {
  add(table, "Reshape", reshape_node);
  add(table, "Flatten", flatten_node);
  add(table, "Squeeze", squeeze_node);
  add(table, "Unsqueeze", [](Call& call) {
    return unsqueeze(call.input(0), call.opset() < 13 ? call.integers("axes") : integers_in(call, 1));
  });
  add(table, "Transpose", transpose_node);
  add(table, "Expand", expand);
  add(table, "Tile", [](Call& call) { return tile(call.input(0), sizes_in(call, 1)); });
  add(table, "Slice", slice_node);
  add(table, "Split", split_node);
  add(table, "Concat", [](Call& call) { return concat(call.all_inputs(), call.integer("axis")); });
  add(table, "Pad", pad_node);
  add(table, "CenterCropPad", center_crop_pad);
  add(table, "DepthToSpace", [](Call& call) {
    return depth_to_space(call.input(0), Integers(2, call.integer("blocksize")), block_order(call));
  });
  add(table, "SpaceToDepth", [](Call& call) {
    return space_to_depth(call.input(0), Integers(2, call.integer("blocksize")), block_order(call));
  });
  add(table, "Shape", shape_node);
  add(table, "Size",
      [](Call& call) { return reshape(integer_vector(call.builder, {product(call.input(0).shape())}), {}); });
}

}  // namespace marquet::core::onnx
