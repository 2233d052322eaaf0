#include "ops/normalization.hpp"

#include "ops/convert.hpp"
#include "ops/elementwise.hpp"
#include "ops/functions.hpp"
#include "ops/reductions.hpp"
#include "ops/views.hpp"

namespace marquet::core {
namespace {

Tensor apply_affine(Tensor x, const Affine& affine, Type type) {
  const Shape& shape = x.shape();
  if (affine.gain) x = x * convert(*affine.gain, x.type());
  if (affine.bias) x = x + convert(*affine.bias, x.type());
  require_shape(x, shape, "with its gain and bias, the result");
  return convert(x, type);
}

Tensor per_channel(Tensor vector, Tensor x) {
  require_shape(vector, {x.extent(1)}, "a vector of channel parameters");
  return along_axis(vector, 1, x.rank());
}

Affine per_channel(Affine affine, Tensor x) {
  if (affine.gain) affine.gain = per_channel(*affine.gain, x);
  if (affine.bias) affine.bias = per_channel(*affine.bias, x);
  return affine;
}

}  // namespace

Tensor normalize(Tensor x, Normalize::Kind kind, const Integers& axes, double epsilon) {
  require_float(x);
  return with_axes_last(
      x, axes, [&](Tensor rows) { return x.builder().normalize(rows, kind, static_cast<int>(axes.size()), epsilon); });
}

Tensor layer_norm(Tensor x, Normalize::Kind kind, int64_t first_axis, double epsilon, const Affine& affine) {
  const Integers axes = axis_range(resolve_axis(first_axis, x.rank()), x.rank());
  return apply_affine(normalize(widen(x), kind, axes, epsilon), affine, x.type());
}

Tensor group_norm(Tensor x, Expr groups, double epsilon, const Affine& affine) {
  require_rank_at_least(x, 2, "the input");
  const Expr members = divide_evenly(x.sizes(), x.extent(1), groups, "the channel count");
  const Tensor grouped = members == 1 && x.rank() > 2 ? x : split_axis(x, 1, {groups, members});
  const Tensor standard = layer_norm(widen(grouped), Normalize::standardize, 2, epsilon);
  return apply_affine(reshape(standard, x.shape()), per_channel(affine, x), x.type());
}

Tensor batch_norm(Tensor x, Tensor mean, Tensor variance, double epsilon, const Affine& affine) {
  require_float(x);
  require_rank_at_least(x, 2, "the input");
  const Tensor wide = widen(x);
  const auto parameter = [&](std::optional<Tensor> vector, double otherwise) {
    return vector ? convert(per_channel(*vector, x), wide.type()) : filled(x.builder(), wide.type(), {}, otherwise);
  };
  // One factor and one term for each channel, which fold when the statistics are constant.
  const Tensor factor = map(parameter(affine.gain, 1), parameter(variance, 1),
                            [&](Scalar gain, Scalar spread) { return gain / apply(Op::sqrt, spread + epsilon); });
  return apply_affine(wide, {factor, parameter(affine.bias, 0) - parameter(mean, 0) * factor}, x.type());
}

std::pair<Tensor, Tensor> moments(Tensor x, const Integers& axes) {
  require_float(x);
  const Tensor wide = widen(x), mean = reduce(wide, Reduction::mean, axes, true);
  return {mean, reduce(map(wide - mean, square), Reduction::mean, axes, true)};
}

Tensor local_response_norm(Tensor x, int64_t size, double alpha, double beta, double bias) {
  require_float(x);
  require_rank_at_least(x, 2, "the input");
  require(size > 0, "the size must be positive, but is {}", size);
  const Tensor sums = x.builder().reduce(register_type(x.type()), x.shape(), {size}, Op::add, [&](Point& point) {
    const Expr channel = point.index[1] + point.index.back() - (size - 1) / 2;
    return square(point.at(x, replaced(part_of(point.index, 0, x.rank()), 1, channel), {{channel, x.extent(1)}}));
  });
  return map(x, sums, [&](Scalar element, Scalar sum) {
    return element * apply(Op::power, sum * (alpha / static_cast<double>(size)) + bias, -beta);
  });
}

}  // namespace marquet::core
