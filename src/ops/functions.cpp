#include "ops/functions.hpp"

#include <cmath>
#include <numbers>

namespace marquet::core {
namespace {

// Above this, x * x + 1 is x * x even in f64.
constexpr double large = 1 << 28;

Scalar with_sign_of(Scalar magnitude, Scalar x) { return select(x < 0, -magnitude, magnitude); }
Scalar log_of_twice(Scalar x) { return apply(Op::log, x) + std::numbers::ln2; }

Scalar extreme(FormulaWriter& writer, Type type, double infinity) {
  const Type held = register_type(type);
  if (is_float(held)) return writer.real(held, infinity);
  return writer.integer(held, type == boolean ? static_cast<int64_t>(infinity > 0) : saturate_to(held, infinity));
}

}  // namespace

Scalar constant_like(Scalar model, double value) {
  if (is_float(model.type())) return model.writer().real(model.type(), value);
  return model.writer().integer(model.type(), static_cast<int64_t>(value));
}

Scalar lowest(FormulaWriter& writer, Type type) { return extreme(writer, type, -HUGE_VAL); }
Scalar highest(FormulaWriter& writer, Type type) { return extreme(writer, type, HUGE_VAL); }

Scalar is_nan(Scalar x) { return !equal(x, x); }
Scalar is_finite(Scalar x) { return apply(Op::abs, x) < HUGE_VAL; }

Scalar sign(Scalar x) {
  const Scalar unless_negative = select(x > 0, 1, x);
  return is_float(x.type()) || is_signed(x.type()) ? select(x < 0, -1, unless_negative) : unless_negative;
}

Scalar square(Scalar x) { return x * x; }
Scalar clamp(Scalar x, Scalar low, Scalar high) { return minimum(maximum(x, low), high); }

Scalar round_away_from_zero(Scalar x) {
  // Adding a half first would round the largest value below a half up.
  const Scalar magnitude = apply(Op::abs, x), whole = apply(Op::floor, magnitude);
  return with_sign_of(select(magnitude - whole >= 0.5, whole + 1, whole), x);
}

Scalar floor_modulo(Scalar dividend, Scalar divisor) {
  const Scalar rest = apply(Op::remainder, dividend, divisor);
  const Scalar zero = is_float(rest.type()) ? with_sign_of(constant_like(rest, 0), divisor) : rest;
  return select(equal(rest, 0), zero, select((rest < 0) ^ (divisor < 0), rest + divisor, rest));
}

Scalar integer_power(Scalar base, Scalar exponent) {
  const Scalar count = cast(exponent, i64);
  // Modulo 2^bits, an even base has vanished by this exponent and an odd one's powers repeat after it.
  Scalar result = constant_like(base, 1), factor = base;
  for (int bit = 0; bit < std::min(bit_width(base.type()), 63); ++bit) {
    result = select(cast((count >> bit) & 1, boolean), result * factor, result);
    factor = square(factor);
  }
  const Scalar vanishes = (count >= bit_width(base.type())) & equal(base & 1, 0);
  return select(vanishes | ((count < 0) & !equal(apply(Op::abs, base), 1)), 0, result);
}

Scalar log_add_exp(Scalar left, Scalar right) {
  const Scalar greater = maximum(left, right);
  const Scalar rest = apply(Op::log1p, apply(Op::exp, minimum(left, right) - greater));
  return select(is_finite(greater), greater + rest, greater);
}

// These two are written so that nothing cancels near 1.
Scalar asin(Scalar x) { return atan(x / apply(Op::sqrt, (1 - x) * (1 + x))); }
Scalar acos(Scalar x) { return atan(apply(Op::sqrt, (1 - x) / (1 + x))) * 2; }

Scalar atan(Scalar x) {
  if (x.type() == f64) return apply(Op::atan2, x, constant_like(x, 1));
  // A polynomial runs in vectors. This one is within 2e-8 of atan(z) / z on [0, 1] (Abramowitz and Stegun, 4.4.49).
  constexpr std::array coefficients{0.0028662257,  -0.0161657367, 0.0429096138,
                                    -0.0752896400, 0.1065626393,  -0.1420889944,
                                    0.1999355085,  -0.3333314528, 1.0};
  const Scalar size = apply(Op::abs, x), z = minimum(size, 1 / size);
  Scalar sum = coefficients[0];
  for (const double coefficient : std::span(coefficients).subspan(1)) sum = sum * square(z) + coefficient;
  return select(size > 1, with_sign_of(std::numbers::pi / 2 - sum * z, x), sum * x);
}

Scalar sinh(Scalar x) {
  const Scalar near_zero = (apply(Op::expm1, x) - apply(Op::expm1, -x)) * 0.5;
  return select(apply(Op::abs, x) < 40, near_zero, with_sign_of(cosh(x), x));
}

Scalar cosh(Scalar x) {
  // exp(x) overflows a little before cosh(x) does.
  const Scalar root = apply(Op::exp, apply(Op::abs, x) * 0.5);
  return root * 0.5 * root + 0.5 / square(root);
}

Scalar asinh(Scalar x) {
  const Scalar size = apply(Op::abs, x);
  const Scalar moderate = apply(Op::log1p, size + square(size) / (1 + apply(Op::sqrt, 1 + square(size))));
  return with_sign_of(select(size > large, log_of_twice(size), moderate), x);
}

Scalar acosh(Scalar x) {
  const Scalar excess = x - 1;
  return select(x > large, log_of_twice(x),
                apply(Op::log1p, excess + apply(Op::sqrt, excess) * apply(Op::sqrt, x + 1)));
}

Scalar atanh(Scalar x) { return (apply(Op::log1p, x) - apply(Op::log1p, -x)) * 0.5; }

Scalar relu(Scalar x) { return maximum(x, 0); }
Scalar leaky_relu(Scalar x, Scalar slope) { return select(x < 0, x * slope, x); }
Scalar elu(Scalar x, double alpha) { return select(x < 0, apply(Op::expm1, x) * alpha, x); }
Scalar hard_sigmoid(Scalar x, double alpha, double beta) { return clamp(x * alpha + beta, 0, 1); }
Scalar hard_swish(Scalar x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); }
Scalar softplus(Scalar x) { return relu(x) + apply(Op::log1p, apply(Op::exp, -apply(Op::abs, x))); }
Scalar softsign(Scalar x) { return x / (1 + apply(Op::abs, x)); }
Scalar mish(Scalar x) { return x * apply(Op::tanh, softplus(x)); }
Scalar swish(Scalar x, double alpha) { return x * apply(Op::sigmoid, alpha == 1 ? x : x * alpha); }
Scalar gelu(Scalar x) { return x * 0.5 * (apply(Op::erf, x * (1 / std::numbers::sqrt2)) + 1); }

Scalar gelu_by_tanh(Scalar x) {
  // (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel for negative x.
  constexpr double slope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * apply(Op::sigmoid, x * (square(x) * (slope * 0.044715) + slope));
}

}  // namespace marquet::core
