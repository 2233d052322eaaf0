#include "ops/linear.hpp"

#include "ops/convert.hpp"
#include "ops/elementwise.hpp"
#include "ops/reductions.hpp"
#include "ops/sampling.hpp"
#include "ops/views.hpp"

namespace marquet::core {
namespace {

void require_factors(Tensor left, Tensor right) {
  if (is_byte(left.type()) && is_byte(right.type())) return;
  require_same_type(left, right);
  require(size_of(left.type()) >= (is_float(left.type()) ? 2 : 4), "products of {} are not defined", left.type());
}

// [groups * outputs, channels, taps...] as the contraction's [groups, outputs, taps..., channels].
Tensor grouped_weights(Tensor weights, int64_t groups) {
  const Expr outputs = divide_evenly(weights.sizes(), weights.extent(0), groups, "the number of filters");
  return move_axis(split_axis(weights, 0, {groups, outputs}), 2, -1);
}

// The contraction's [groups, batch, positions..., outputs] as [batch, groups * outputs, positions...].
Tensor ungrouped(Tensor sums) { return merge_axes(move_axis(move_axis(sums, -1, 2), 0, 1), 1, 3); }

void require_channels(Tensor x, Tensor weights, int64_t groups, Expr needed) {
  require(groups > 0, "the number of groups must be positive, but is {}", groups);
  require(x.sizes().equal(x.extent(1), needed), "input {} has {} channels, but weights {} with group={} need {}",
          example_shape(x), x.sizes().example(x.extent(1)), example_shape(weights), groups, x.sizes().example(needed));
}

Window convolution_window(const Window& window, Tensor x, Tensor weights) {
  require_factors(x, weights);
  require_rank_at_least(x, 3, "the input");
  require_rank(weights, x.rank(), "the weights");
  return completed(with_kernel_of(window, weights), x);
}

// Each output position of a transposed convolution meets every stride-th tap, starting from its phase. So the phases
// are ordinary convolutions, and this gives their weights as [groups * phases * outputs, channels, taps...].
Tensor phase_weights(Tensor weights, const Window& window, int64_t groups) {
  const Shape phases = to_shape(window.strides);
  const Expr channels = weights.extent(0) / groups, outputs = weights.extent(1);
  Shape taps;
  for (size_t axis = 0; axis < phases.size(); ++axis) {
    taps.push_back(phases[axis] == 1 ? window.kernel[axis] : ceil_div(window.span(axis), phases[axis]));
  }
  const Shape shape = joined({groups, product(phases), outputs, channels}, taps);
  const Tensor spread = weights.builder().generate(weights.type(), shape, [&](Point& point) {
    const Index phase = unflatten(point.index[1], phases);
    Index source{point.index[0] * channels + point.index[3], point.index[2]};
    Guards guards;
    for (size_t axis = 0; axis < phases.size(); ++axis) {
      const Expr offset = phase[axis] + (taps[axis] - 1 - point.index[axis + 4]) * phases[axis];
      const int64_t dilation = phases[axis] == 1 ? 1 : window.dilations[axis];
      source.push_back(offset / dilation);
      guards.push_back({offset / dilation, window.kernel[axis]});
      guards.push_back({offset % dilation, 1});
    }
    return point.at(weights, source, guards);
  });
  return merge_axes(spread, 0, 3);
}

// A zero point as i32, unless it changes nothing.
std::optional<Tensor> offset_of(std::optional<Tensor> zero_point, Tensor x) {
  require(is_byte(x.type()), "the factors must be int8 or uint8, but one is {}", x.type());
  if (!zero_point || is_constant_zero(*zero_point)) return {};
  require_same_type(x, *zero_point);
  return convert(*zero_point, i32);
}

}  // namespace

Tensor matmul(Tensor left, Tensor right) {
  require_factors(left, right);
  require_rank_at_least(left, 1, "the left factor");
  require_rank_at_least(right, 1, "the right factor");
  Sizes& sizes = left.sizes();
  require(sizes.equal(left.extent(-1), right.extent(right.rank() == 1 ? 0 : -2)),
          "shapes {} and {} cannot be multiplied: the left's rows must be as long as the right's columns",
          example_shape(left), example_shape(right));
  if (right.rank() == 1) return squeeze(matmul(left, unsqueeze(right, {1})), {-1});
  if (left.rank() == 1) return squeeze(matmul(unsqueeze(left, {0}), right), {-2});

  const Shape right_batch = part_of(right.shape(), 0, right.rank() - 2);
  const Shape batch = broadcast_shapes(sizes, part_of(left.shape(), 0, left.rank() - 2), right_batch);
  const Expr rows = left.extent(-2), depth = right.extent(-2), columns = right.extent(-1);
  // One matrix on the right serves all rows at once.
  const bool shared = product(right_batch) == 1;
  if (!shared) right = broadcast_to(right, joined(batch, {depth, columns}));
  const Expr groups = shared ? 1 : product(batch);
  const Tensor input =
      reshape(broadcast_to(left, joined(batch, {rows, depth})), {groups, shared ? product(batch) * rows : rows, depth});
  const Tensor weights = transpose(reshape(right, {groups, depth, columns}), {0, 2, 1});
  return reshape(left.builder().contract(input, weights), joined(batch, {rows, columns}));
}

Tensor convolution(Tensor x, Tensor weights, Window window, int64_t groups, std::optional<Tensor> fill) {
  window = convolution_window(window, x, weights);
  require_channels(x, weights, groups, weights.extent(1) * groups);
  const Shape positions = window_positions(window, x);
  const Tensor padded = pad(x, joined({0, 0}, window.before), joined({0, 0}, window.after), Border::constant, fill);
  const Tensor input = move_axis(move_axis(split_axis(padded, 1, {groups, weights.extent(1)}), 2, -1), 1, 0);
  const Tensor sums = x.builder().contract(input, grouped_weights(weights, groups), window.strides, window.dilations);
  return reshape(ungrouped(sums), joined({x.extent(0), weights.extent(0)}, positions));
}

Tensor transposed_convolution(Tensor x, Tensor weights, Window window, int64_t groups) {
  window = convolution_window(window, x, weights);
  require_channels(x, weights, groups, weights.extent(0));
  divide_evenly(x.sizes(), weights.extent(0), groups, "the channel count");
  const Tensor spread = phase_weights(weights, window, groups);

  // Only the blocks of phases that reach the result are computed.
  Window inner;
  Shape cut_before{0, 0}, cut_after{0, 0};
  for (int axis = 0; axis + 2 < x.rank(); ++axis) {
    const int64_t stride = window.strides[axis];
    const Expr extent = x.extent(axis + 2);
    const Expr end = (extent - 1) * stride + window.span(axis) - window.after[axis];
    const Expr first_block = window.before[axis] / stride, end_block = ceil_div(end, stride);
    inner.dilations.push_back(stride == 1 ? window.dilations[axis] : 1);
    inner.before.push_back((spread.extent(axis + 2) - 1) * inner.dilations[axis] - first_block);
    inner.after.push_back(end_block - extent);
    cut_before.push_back(first_block * stride - window.before[axis]);
    cut_after.push_back(end - end_block * stride);
  }
  const Shape channels{groups, product(to_shape(window.strides)), weights.extent(1)};
  const Tensor phases = split_axis(convolution(x, spread, inner, groups), 1, channels);
  const Tensor whole =
      depth_to_space(merge_axes(move_axis(phases, 2, 1), 1, 4), window.strides, BlockOrder::blocks_first);
  return pad(whole, cut_before, cut_after);
}

Tensor deformable_convolution(Tensor x, Tensor weights, Tensor offsets, std::optional<Tensor> mask, Window window,
                              int64_t groups, int64_t offset_groups) {
  require_float(x);
  require_same_type(x, offsets);
  window = convolution_window(window, x, weights);
  require_channels(x, weights, groups, weights.extent(1) * groups);
  const Shape positions = window_positions(window, x), kernel = to_shape(window.kernel);
  const int rank = x.rank() - 2;
  const Expr taps = product(kernel);
  const Expr sharing = divide_evenly(x.sizes(), x.extent(1), offset_groups, "the channel count");
  require_shape(offsets, joined({x.extent(0), taps * offset_groups * rank}, positions), "the offsets");
  if (mask) require_shape(*mask, joined({x.extent(0), taps * offset_groups}, positions), "the mask");

  // The samples become channels, over which the convolution is pointwise.
  const Shape shape = joined({x.extent(0), x.extent(1), taps}, positions);
  const Tensor samples = x.builder().generate(x.type(), shape, [&](Point& point) {
    const Index position = part_of(point.index, 3, shape.size());
    const Index source = window_source(window, position, unflatten(point.index[2], kernel));
    const Expr batch = point.index[0], tap = point.index[1] / sharing * taps + point.index[2];
    std::vector<Taps> neighbours;
    for (int axis = 0; axis < rank; ++axis) {
      const Scalar offset = point.at(offsets, joined({batch, tap * rank + axis}, position));
      neighbours.push_back(linear_taps(cast(point.position(source[axis]), offset.type()) + offset));
    }
    const Scalar sample = interpolate(point, x, {batch, point.index[1]}, neighbours);
    return mask ? sample * cast(point.at(*mask, joined({batch, tap}, position)), sample.type()) : sample;
  });
  const Tensor filters = reshape(weights, joined({weights.extent(0), weights.extent(1) * taps}, Shape(rank, 1)));
  return convolution(merge_axes(samples, 1, 3), filters, {}, groups);
}

Tensor add_bias(Tensor sums, std::optional<Tensor> bias, int64_t axis, Type type) {
  if (!bias) return convert(sums, type);
  const Expr extent = sums.extent(resolve_axis(axis, sums.rank()));
  require_shape(*bias, {extent}, "the bias");
  return map(
      sums, along_axis(*bias, axis, sums.rank()), [](Scalar sum, Scalar term) { return sum + cast(term, sum.type()); },
      type);
}

// Both expand sum((a - za) * (b - zb)) into sum(a * b) - za * sum(b - zb) - zb * sum(a), so the factors stay bytes.

Tensor integer_matmul(Tensor left, Tensor right, std::optional<Tensor> left_zero, std::optional<Tensor> right_zero) {
  if (right.rank() == 1) return squeeze(integer_matmul(left, unsqueeze(right, {1}), left_zero, right_zero), {-1});
  if (left.rank() == 1) return squeeze(integer_matmul(unsqueeze(left, {0}), right, left_zero, right_zero), {-2});
  const std::optional<Tensor> left_offset = offset_of(left_zero, left), right_offset = offset_of(right_zero, right);
  Tensor sums = matmul(left, right);
  if (left_offset) {
    // Widening inside the sum lets it fold for constant weights.
    const int rank = right.rank();
    Tensor columns = right.builder().reduce(
        i32, replaced(right.shape(), rank - 2, 1), {right.extent(-2)}, Op::add, [&](Point& point) {
          return cast(point.at(right, replaced(part_of(point.index, 0, rank), rank - 2, point.index.back())), i32);
        });
    if (right_offset) {
      columns = map(columns, *right_offset, [&](Scalar sum, Scalar zero) {
        return sum - zero * cast(sum.writer().position(right.extent(-2)), i32);
      });
    }
    sums = sums - (left_offset->rank() == 1 ? along_axis(*left_offset, 0, 2) : *left_offset) * columns;
  }
  return right_offset ? sums - *right_offset * reduce(convert(left, i32), Reduction::sum, {-1}, true) : sums;
}

Tensor integer_convolution(Tensor x, Tensor weights, std::optional<Tensor> x_zero, std::optional<Tensor> weights_zero,
                           const Window& window, int64_t groups) {
  const std::optional<Tensor> x_offset = offset_of(x_zero, x), weights_offset = offset_of(weights_zero, weights);
  Tensor sums = convolution(x, weights, window, groups, x_zero);
  const int rank = x.rank();
  if (x_offset) {
    Tensor wide = convert(weights, i32);
    if (weights_offset) wide = wide - along_axis(*weights_offset, 0, rank);
    sums =
        sums - along_axis(reduce(wide, Reduction::sum, axis_range(1, rank), false) * reshape(*x_offset, {}), 1, rank);
  }
  if (!weights_offset) return sums;
  const Tensor ones = filled(x.builder(), weights.type(), replaced(weights.shape(), 0, groups), 1);
  const Tensor totals = view(convolution(x, ones, window, groups, x_zero), sums.shape(), [&](const Index& index) {
    return replaced(index, 1, index[1] / (weights.extent(0) / groups));
  });
  return sums - along_axis(*weights_offset, 1, rank) * totals;
}

}  // namespace marquet::core
