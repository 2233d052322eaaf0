// Layers of clDNN and Arm NN that ONNX can spell only as several operators.
#include <algorithm>
#include <numbers>

#include "onnx/operators/marquet.hpp"
#include "ops/convert.hpp"
#include "ops/elementwise.hpp"
#include "ops/functions.hpp"
#include "ops/indexing.hpp"
#include "ops/linear.hpp"
#include "ops/pooling.hpp"
#include "ops/reductions.hpp"
#include "ops/views.hpp"

namespace marquet::core::onnx {
namespace {

constexpr int word_bits = 32;

Operator of_floats(const std::function<Scalar(const Call&, Scalar)>& function) {
  return {[=](Call& call) {
    require_float(call.input(0));
    call.give(map(call.input(0), [&](Scalar x) { return function(call, x); }));
  }};
}

Operator of_pairs(const Binary& function, std::optional<Type> type = {}) {
  return {[=](Call& call) {
    require_same_type(call.input(0), call.input(1));
    call.give(map(call.input(0), call.input(1), function, type));
  }};
}

Tensor squares_of(Tensor x) {
  require_float(x);
  return map(widen(x), square);
}

void weighted_sum(Call& call) {
  const std::vector<Tensor> inputs = call.all_inputs();
  const std::vector<double> weights = call.reals("coefficients", std::vector<double>(inputs.size(), 1));
  require(!inputs.empty() && weights.size() == inputs.size(), "there are {} coefficients for {} inputs", weights.size(),
          inputs.size());
  const Type type = dtype_from(call, is_float(inputs[0].type()) ? inputs[0].type() : f32);
  const Type work = type == f64 ? f64 : f32;
  Tensor sum = convert(inputs[0], work) * weights[0];
  for (size_t number = 1; number < inputs.size(); ++number) sum = sum + convert(inputs[number], work) * weights[number];
  call.give(convert(sum, type));
}

void l2_pool(Call& call) {
  const Tensor means = lower_as("AveragePool", call, {squares_of(call.input(0))});
  call.give(map(
      means, [](Scalar mean) { return apply(Op::sqrt, mean); }, call.input(0).type()));
}

void average_unpool(Call& call) {
  const Tensor x = call.input(0);
  require_float(x);
  const Window window = window_from(call, x, {call.integers("kernel_shape")});
  const int64_t features = x.sizes().fix(x.extent(1));
  const double share = 1.0 / static_cast<double>(element_count(window.kernel));
  const Tensor wide = widen(x);
  const Tensor weights = filled(call.builder, wide.type(), joined({features, 1}, to_shape(window.kernel)), share);
  call.give(convert(transposed_convolution(wide, weights, window, features), x.type()));
}

void lrn_within_channel(Call& call) {
  const Tensor x = call.input(0);
  require(x.rank() >= 3, "the input must be [batch, features, spatial...], but is {}", x.shape());
  const int64_t size = positive_from(call, "size");
  const size_t axes = x.rank() - 2;
  const Window window{
      .kernel = Integers(axes, size), .before = Shape(axes, (size - 1) / 2), .after = Shape(axes, size / 2)};
  const double alpha = call.real("alpha", 1e-4), beta = call.real("beta", 0.75), bias = call.real("bias", 1);
  call.give(map(x, average_pool(squares_of(x), window, true),
                [&](Scalar element, Scalar mean) { return element / apply(Op::power, mean * alpha + bias, beta); }));
}

void l2_normalize(Call& call) {
  const Tensor x = call.input(0);
  const Integers axes = axis_range(1, call.integer("across_spatial", 0) != 0 ? x.rank() : 2);
  const double epsilon = call.real("epsilon", 1e-10);
  Tensor result = map(widen(x), reduce(squares_of(x), Reduction::sum, axes, true),
                      [&](Scalar element, Scalar sum) { return element / apply(Op::sqrt, sum + epsilon); });
  if (call.has_input(1)) result = result * widen(along_axis(call.input(1), 1, x.rank()));
  call.give(convert(result, x.type()));
}

void shuffle_channels(Call& call) {
  const Tensor x = call.input(0);
  const int axis = resolve_axis(call.integer("axis", 1), x.rank());
  const int64_t groups = positive_from(call, "group");
  const Tensor grouped = split_axis(x, axis, {groups, divide_evenly(x.sizes(), x.extent(axis), groups, "the extent")});
  call.give(merge_axes(move_axis(grouped, axis, axis + 1), axis, axis + 2));
}

// The blocks of space_to_batch and back. Each list is given for the last axes, and is held here for all.
struct BatchBlocks {
  Shape block, before, after;

  explicit BatchBlocks(const Call& call) {
    const Tensor x = call.input(0);
    const Integers given = call.integers("block_shape");
    require(given.size() < x.rank(), "the block {} must have fewer axes than the input {}", given, x.shape());
    const auto for_all_axes = [&](std::string_view name, int64_t least) {
      const Integers list = call.integers(name, Integers(given.size(), least));
      require(list.size() == given.size() && std::ranges::all_of(list, [&](int64_t entry) { return entry >= least; }),
              "`{}` needs {} entries of {} or more, but is {}", name, given.size(), least, list);
      return joined(Shape(x.rank() - given.size(), least), to_shape(list));
    };
    block = for_all_axes("block_shape", 1);
    before = for_all_axes("before", 0);
    after = for_all_axes("after", 0);
  }
};

void space_to_batch(Call& call) {
  const BatchBlocks blocks(call);
  const Tensor x = pad(call.input(0), blocks.before, blocks.after);
  Shape shape{x.extent(0) * product(blocks.block)};
  for (int axis = 1; axis < x.rank(); ++axis) {
    shape.push_back(divide_evenly(x.sizes(), x.extent(axis), blocks.block[axis], "the padded extent"));
  }
  call.give(view(x, shape, [&](const Index& index) {
    Index source = unflatten(index[0] / x.extent(0), blocks.block);
    for (int axis = 1; axis < x.rank(); ++axis) source[axis] = index[axis] * blocks.block[axis] + source[axis];
    return replaced(source, 0, index[0] % x.extent(0));
  }));
}

void batch_to_space(Call& call) {
  const BatchBlocks blocks(call);
  const Tensor x = call.input(0);
  Shape shape{divide_evenly(x.sizes(), x.extent(0), product(blocks.block), "the batch")};
  for (int axis = 1; axis < x.rank(); ++axis) {
    shape.push_back(x.extent(axis) * blocks.block[axis] - blocks.before[axis] - blocks.after[axis]);
    require(x.sizes().less(0, shape.back()), "`before` and `after` leave {} elements of axis {}", shape.back(), axis);
  }
  call.give(view(x, shape, [&](const Index& index) {
    Index source, cell;
    for (int axis = 0; axis < x.rank(); ++axis) {
      source.push_back((index[axis] + blocks.before[axis]) / blocks.block[axis]);
      cell.push_back((index[axis] + blocks.before[axis]) % blocks.block[axis]);
    }
    return replaced(source, 0, flatten(cell, blocks.block) * shape[0] + index[0]);
  }));
}

void extract_image_patches(Call& call) {
  const Tensor x = call.input(0);
  const Window window = window_from(call, x, {call.integers("kernel_shape")});
  const Tensor padded = pad(x, joined({0, 0}, window.before), joined({0, 0}, window.after));
  const Shape taps = to_shape(window.kernel);
  const Shape shape = joined({x.extent(0), product(taps) * x.extent(1)}, window_positions(window, x));
  call.give(view(padded, shape, [&](const Index& index) {
    const Index tap = unflatten(index[1] / x.extent(1), taps);
    Index source{index[0], index[1] % x.extent(1)};
    for (size_t axis = 0; axis < tap.size(); ++axis) {
      source.push_back(index[axis + 2] * window.strides[axis] + tap[axis] * window.dilations[axis]);
    }
    return source;
  }));
}

// For each of `count` entries, how many bags start at or before it.
Tensor bags_started(Tensor offsets, Expr count) {
  return offsets.builder().reduce(i64, {count}, offsets.shape(), Op::add, [&](Point& point) {
    return cast(cast(point.at(offsets, {point.index[1]}), i64) <= point.position(point.index[0]), i64);
  });
}

void embedding_bag(Call& call) {
  const Tensor table = call.input(0), indices = call.input(1);
  const bool is_packed = !call.has_input(3);
  require(indices.rank() == (is_packed ? 2 : 1),
          "indices must be [bags, n], or [n] with offsets or segments, but are {}", indices.shape());
  Tensor rows = widen(gather(table, indices, 0));
  if (const auto weights = call.optional_input(2)) {
    require(table.sizes().equal(weights->shape(), indices.shape()), "the weights are {}, but the indices are {}",
            weights->shape(), indices.shape());
    rows = rows * widen(unsqueeze(*weights, axis_range(indices.rank(), rows.rank())));
  }
  if (is_packed) return call.give(convert(reduce(rows, Reduction::sum, {1}, false), table.type()));

  const Tensor marks = call.input(3);
  require(marks.rank() == 1 && is_integer(marks.type()),
          "offsets or segments must be a vector of integers, but are {} {}", marks.type(), marks.shape());
  const bool has_segments = call.has("bags");
  const Expr bags = has_segments ? positive_from(call, "bags") : marks.extent(0);
  // With offsets, an extra first bag takes the entries before the first offset.
  const Expr extra = has_segments ? 0 : 1;
  const Tensor targets = unsqueeze(has_segments ? convert(marks, i64) : bags_started(marks, indices.extent(0)), {1});
  const auto sum_by_bag = [&](Tensor entries) {
    const Tensor zeros = filled(call.builder, entries.type(), replaced(entries.shape(), 0, bags + extra), 0);
    return slice(scatter_nd(zeros, targets, entries, Op::add), 0, extra, bags);
  };
  Tensor sums = convert(sum_by_bag(rows), table.type());
  if (call.has("default_index")) {
    const Tensor counts = sum_by_bag(filled(call.builder, i32, indices.shape(), 1));
    sums =
        select(unsqueeze(counts, axis_range(1, sums.rank())), sums, slice(table, 0, call.integer("default_index"), 1));
  }
  call.give(sums);
}

void pack_bits(Call& call) {
  const Tensor x = call.input(0);
  require(x.rank() >= 2, "the input must be [batch, features, ...], but is {}", x.shape());
  const Tensor signs = map(
      convert(x, f32), [](Scalar element) { return cast(element > 0, u32); }, u32);
  const Shape shape = replaced(x.shape(), 1, ceil_div(x.extent(1), word_bits));
  call.give(call.builder.reduce(u32, shape, {word_bits}, Op::bit_or, [&](Point& point) {
    const Expr bit = point.index.back(), feature = point.index[1] * word_bits + bit;
    const Scalar sign =
        point.at(signs, replaced(part_of(point.index, 0, x.rank()), 1, feature), {{feature, x.extent(1)}});
    return sign << cast(point.position(bit), u32);
  }));
}

// Packed bits as 8-bit integers, +1 for a set bit and -1 for a clear one.
Tensor unpack_bits(Tensor words, int64_t features) {
  require(words.rank() >= 3 && is_integer(words.type()) && bit_width(words.type()) == word_bits &&
              words.sizes().equal(words.extent(1), ceil_div(features, word_bits)),
          "{} features need {} 32-bit words on axis 1, but there are {} {}", features, ceil_div(features, word_bits),
          words.type(), words.shape());
  return words.builder().generate(i8, replaced(words.shape(), 1, features), [&](Point& point) {
    const Scalar word = cast(point.at(words, replaced(point.index, 1, point.index[1] / word_bits)), i32);
    return ((word >> cast(point.position(point.index[1] % word_bits), i32)) & 1) * 2 - 1;
  });
}

void binary_convolution(Call& call) {
  const int64_t features = positive_from(call, "features");
  const int64_t padding = call.integer("pad_value", 0);
  require(std::abs(padding) <= 1, "`pad_value` must be -1, 1, or 0 to skip the padding, but is {}", padding);
  const Tensor fill = filled(call.builder, i8, {}, static_cast<double>(padding));
  const Tensor x = unpack_bits(call.input(0), features), weights = unpack_bits(call.input(1), features);
  call.give(
      convert(convolution(x, weights, convolution_window_from(call, x, weights), 1, fill), dtype_from(call, f32)));
}

}  // namespace

void add_marquet_layers(OperatorTable& table) {
  table["marquet.Linear"] =
      of_floats([](const Call& call, Scalar x) { return x * call.real("a", 1) + call.real("b", 0); });
  table["marquet.Rsqrt"] = of_floats([](const Call&, Scalar x) { return 1 / apply(Op::sqrt, x); });
  table["marquet.Log2"] = of_floats([](const Call&, Scalar x) { return apply(Op::log, x) / std::numbers::ln2; });
  table["marquet.Square"] = {[](Call& call) { call.give(call.input(0) * call.input(0)); }};
  table["marquet.NotEqual"] = of_pairs([](Scalar left, Scalar right) { return !equal(left, right); }, boolean);
  table["marquet.SquaredDifference"] = of_pairs([](Scalar left, Scalar right) { return square(left - right); });
  table["marquet.WeightedSum"] = {weighted_sum};
  table["marquet.L2Pool"] = {l2_pool};
  table["marquet.AverageUnpool"] = {average_unpool};
  table["marquet.LrnWithinChannel"] = {lrn_within_channel};
  table["marquet.Normalize"] = {l2_normalize};
  table["marquet.Stack"] = {[](Call& call) { call.give(stack(call.all_inputs(), call.integer("axis", 0))); }};
  table["marquet.ShuffleChannels"] = {shuffle_channels};
  table["marquet.SpaceToBatch"] = {space_to_batch};
  table["marquet.BatchToSpace"] = {batch_to_space};
  table["marquet.ExtractImagePatches"] = {extract_image_patches};
  table["marquet.EmbeddingBag"] = {embedding_bag};
  table["marquet.PackBits"] = {pack_bits};
  table["marquet.BinaryConvolution"] = {binary_convolution};
}

}  // namespace marquet::core::onnx
