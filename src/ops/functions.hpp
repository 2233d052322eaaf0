#pragma once

#include "ir/scalar.hpp"

// Functions of one element, composed from the scalar primitives. Give them to `map`.
namespace marquet::core {

// A constant of the same formula and type as `model`.
Scalar constant_like(Scalar model, double value);
// The least and greatest values of a type: infinite for floats.
Scalar lowest(FormulaWriter& writer, Type type);
Scalar highest(FormulaWriter& writer, Type type);

Scalar is_nan(Scalar x);
Scalar is_finite(Scalar x);
Scalar sign(Scalar x);
Scalar square(Scalar x);
Scalar clamp(Scalar x, Scalar low, Scalar high);
Scalar round_away_from_zero(Scalar x);
// The remainder with the sign of the divisor.
Scalar floor_modulo(Scalar dividend, Scalar divisor);
// Exact, with wrapping. A negative exponent gives the truncated reciprocal.
Scalar integer_power(Scalar base, Scalar exponent);
// log(exp(left) + exp(right)), without overflow.
Scalar log_add_exp(Scalar left, Scalar right);

Scalar asin(Scalar x);
Scalar acos(Scalar x);
Scalar atan(Scalar x);
Scalar sinh(Scalar x);
Scalar cosh(Scalar x);
Scalar asinh(Scalar x);
Scalar acosh(Scalar x);
Scalar atanh(Scalar x);

Scalar relu(Scalar x);
Scalar leaky_relu(Scalar x, Scalar slope);
Scalar elu(Scalar x, double alpha);
Scalar hard_sigmoid(Scalar x, double alpha, double beta);
Scalar hard_swish(Scalar x);
Scalar softplus(Scalar x);
Scalar softsign(Scalar x);
Scalar mish(Scalar x);
// x * sigmoid(alpha * x).
Scalar swish(Scalar x, double alpha = 1);
Scalar gelu(Scalar x);
Scalar gelu_by_tanh(Scalar x);

}  // namespace marquet::core
