#include "ops/quantize.hpp"

#include <cmath>

#include "ops/elementwise.hpp"
#include "ops/functions.hpp"
#include "ops/reductions.hpp"
#include "ops/views.hpp"

namespace marquet::core {
namespace {

// The tensor, its scale and, if it has one that matters, its zero point.
std::vector<Tensor> operands(Tensor x, const Quantization& quantization) {
  require(is_float(quantization.scale.type()), "the scale must be a float, but is {}", quantization.scale.type());
  std::vector<Tensor> inputs{x, quantization.scale};
  if (quantization.zero_point && !is_constant_zero(*quantization.zero_point))
    inputs.push_back(*quantization.zero_point);
  Shape shape = x.shape();
  for (const Tensor input : inputs) shape = broadcast_shapes(x.sizes(), shape, input.shape());
  require_shape(x, shape, "given its scale and zero point, the input");
  return inputs;
}

Scalar saturated(Scalar number, Type type) {
  const double codes = std::ldexp(1, bit_width(type)), least = is_signed(type) ? -codes / 2 : 0;
  // From a byte up, the cast saturates.
  return bit_width(type) < 8 ? clamp(number, least, least + codes - 1) : number;
}

}  // namespace

Tensor quantize(Tensor x, const Quantization& quantization, Type type, Narrowing narrowing) {
  const Type precision = size_of(quantization.scale.type()) > 1 ? quantization.scale.type() : f32;
  const Tensor levels = map(
      operands(x, quantization),
      [&](std::span<const Scalar> elements) {
        Scalar level = cast(cast(cast(elements[0], precision) / cast(elements[1], precision), precision), f32);
        if (is_integer(type)) level = apply(Op::round, level);
        if (elements.size() > 2) level = level + cast(elements[2], f32);
        return is_integer(type) ? saturated(level, type) : level;
      },
      is_integer(type) ? type : f32);
  return convert(levels, type, narrowing);
}

Tensor dequantize(Tensor x, const Quantization& quantization, Type type) {
  return map(
      operands(x, quantization),
      [&](std::span<const Scalar> elements) {
        const Type real = elements[1].type();
        const Scalar level = cast(elements[0], real);
        return (elements.size() > 2 ? level - cast(elements[2], real) : level) * elements[1];
      },
      type);
}

Tensor requantize(Tensor sums, Tensor step, const Quantization& quantization) {
  require(quantization.zero_point && is_integer(quantization.zero_point->type()),
          "the result needs an integer zero point");
  const Type type = quantization.zero_point->type();
  return map(
      operands(sums, {step / quantization.scale, quantization.zero_point}),
      [&](std::span<const Scalar> elements) {
        const Scalar level = apply(Op::round, cast(elements[0], f32) * elements[1]);
        return saturated(elements.size() > 2 ? level + cast(elements[2], f32) : level, type);
      },
      type);
}

Quantization fit_quantization(Tensor x) {
  require_float(x);
  const auto bound = [&](Reduction reduction, Op towards_zero) {
    return map(reduce(x, reduction, axis_range(0, x.rank()), false),
               [&](Scalar extreme) { return apply(towards_zero, extreme, 0); });
  };
  const Tensor low = bound(Reduction::minimum, Op::minimum), high = bound(Reduction::maximum, Op::maximum);
  const Tensor scale = map(high - low, [](Scalar range) { return select(equal(range, 0), 1, range / 255); });
  return {scale, map(
                     low, scale, [](Scalar least, Scalar step) { return apply(Op::round, -least / step); }, u8)};
}

}  // namespace marquet::core
