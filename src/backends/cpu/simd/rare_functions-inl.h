// The functions of floats that a chain calls out of line, a vector at a time.
#if defined(MARQUET_RARE_FUNCTIONS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef MARQUET_RARE_FUNCTIONS_INL
#undef MARQUET_RARE_FUNCTIONS_INL
#else
#define MARQUET_RARE_FUNCTIONS_INL
#endif

#include <hwy/contrib/math/math-inl.h>

#include <cmath>
#include <limits>

#include "backends/cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace marquet::core::cpu::HWY_NAMESPACE {

// Highway's sine and cosine convert to integers, which is undefined for NaN.
HWY_INLINE Vector without_nan(Vector x) { return hn::IfThenZeroElse(hn::IsNaN(x), x); }

// Highway's functions have a limited range. The lanes outside it go to the C library.
HWY_INLINE Vector repaired(Vector x, Vector result, float low, float high, float (*function)(float)) {
  if (hn::AllTrue(Floats(), hn::And(hn::Ge(x, splat(low)), hn::Le(x, splat(high))))) return result;
  float arguments[lanes], results[lanes];
  store(x, arguments);
  store(result, results);
  for (int i = 0; i < lanes; ++i) {
    if (!(arguments[i] >= low && arguments[i] <= high)) results[i] = function(arguments[i]);
  }
  return load(results);
}

inline HWY_NOINLINE Vector rare_function(ChainStep::Action action, Vector x) {
  using Limits = std::numeric_limits<float>;
  constexpr float widest_angle = 1000;
  switch (action) {
    case ChainStep::log:
      return repaired(x, hn::Log(Floats(), x), Limits::min(), Limits::max(), ::logf);
    case ChainStep::sin:
      return repaired(x, hn::Sin(Floats(), without_nan(x)), -widest_angle, widest_angle, ::sinf);
    case ChainStep::cos:
      return repaired(x, hn::Cos(Floats(), without_nan(x)), -widest_angle, widest_angle, ::cosf);
    case ChainStep::log1p:
      return repaired(x, hn::Log1p(Floats(), x), -0.999F, Limits::max(), ::log1pf);
    case ChainStep::tan:
      return repaired(x, hn::Sin(Floats(), without_nan(x)) / hn::Cos(Floats(), without_nan(x)), -1.5, 1.5, ::tanf);
    default:
      return expm1(x);
  }
}

// For positive, finite x. The error of the logarithm grows with the exponent, so both are taken in doubles.
HWY_INLINE Vector large_power(Vector x, Vector y) {
  using Doubles = hn::CappedTag<double, std::max<int64_t>(lanes / 2, 1)>;
  const hn::Rebind<float, Doubles> half;
  float bases[lanes], exponents[lanes];
  store(x, bases);
  store(y, exponents);
  for (size_t i = 0; i < lanes; i += hn::Lanes(half)) {
    const auto logarithm = hn::Log(Doubles(), hn::PromoteTo(Doubles(), hn::LoadU(half, bases + i)));
    const auto exponent = hn::Mul(logarithm, hn::PromoteTo(Doubles(), hn::LoadU(half, exponents + i)));
    hn::StoreU(hn::DemoteTo(half, hn::Exp(Doubles(), exponent)), half, bases + i);
  }
  return load(bases);
}

// These two give false, for the C library to take over, unless every lane is an ordinary case.
HWY_INLINE bool power(Vector x, Vector y, Vector& result) {
  const auto vanishes = hn::And(hn::Eq(x, splat(0)), hn::Gt(y, splat(0)));
  const Vector size = hn::IfThenElse(vanishes, splat(1), hn::Abs(x));
  const Vector exponent = y * rare_function(ChainStep::log, size);
  if (!hn::AllTrue(Floats(), hn::Lt(hn::Abs(exponent), splat(87)))) return false;
  result = hn::AllTrue(Floats(), hn::Lt(hn::Abs(exponent), splat(2))) ? exp(exponent) : large_power(size, y);
  result = hn::IfThenZeroElse(vanishes, result);
  const auto is_whole = hn::Eq(hn::Floor(y), y), is_even = hn::Eq(hn::Floor(y * splat(0.5)) * splat(2), y);
  result = hn::IfThenElse(hn::AndNot(is_even, is_whole), hn::CopySignToAbs(result, x), result);
  result = hn::IfThenElse(hn::AndNot(is_whole, hn::Lt(x, splat(0))), splat(NAN), result);
  return true;
}

HWY_INLINE bool remainder(Vector x, Vector y, Vector& result) {
  const Vector divisor = hn::Abs(y), quotient = hn::Floor(hn::Abs(x) / divisor);
  // A fused multiply-add makes it exact. The quotient may have been rounded up to a whole number.
  const Vector rest = hn::NegMulAdd(quotient, divisor, hn::Abs(x));
  result = hn::CopySign(hn::IfThenElse(hn::Lt(rest, splat(0)), rest + divisor, rest), x);
  return has_fused_multiply_add && hn::AllTrue(Floats(), hn::And(hn::Lt(quotient, splat(0x1p23F)), hn::IsFinite(y)));
}

inline HWY_NOINLINE Vector rare_function(ChainStep::Action action, Vector x, Vector y) {
  Vector result = x;
  if (action == ChainStep::power ? power(x, y, result) : action == ChainStep::remainder && remainder(x, y, result))
    return result;
  const auto function = action == ChainStep::power ? ::powf : action == ChainStep::atan2 ? ::atan2f : ::fmodf;
  float left[lanes], right[lanes];
  store(x, left);
  store(y, right);
  std::transform(left, left + lanes, right, left, function);
  return load(left);
}

}  // namespace marquet::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
