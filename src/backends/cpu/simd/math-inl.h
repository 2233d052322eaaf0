// Functions of floats, good to about two units in the last place. The coefficients are minimax fits.
#if defined(MARQUET_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef MARQUET_MATH_INL
#undef MARQUET_MATH_INL
#else
#define MARQUET_MATH_INL
#endif

#include "backends/cpu/simd/curves.hpp"
#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace marquet::core::cpu::HWY_NAMESPACE {

// The highest power's coefficient comes first.
template <class... Rest>
HWY_INLINE Vector polynomial(Vector x, float first, Rest... rest) {
  Vector sum = splat(first);
  ((sum = hn::MulAdd(sum, x, splat(rest))), ...);
  return sum;
}

HWY_INLINE Vector round_bf16(Vector value) {
  const auto bits = as_words(value);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(Words(), 1));
  const Vector rounded = as_floats(hn::Add(hn::Add(bits, hn::Set(Words(), 0x7FFF)), odd));
  const Vector quiet = as_floats(hn::Or(bits, hn::Set(Words(), 0x400000)));
  return hn::And(hn::IfThenElse(hn::IsNaN(value), quiet, rounded), as_floats(hn::Set(Words(), 0xFFFF0000)));
}

// Adding this rounds a small number to an integer, which it leaves in the low bits.
constexpr float integer_shift = 0x1.8p23F;

// For an integer in [-126, 127] to which integer_shift was added.
HWY_INLINE Vector power_of_two(Vector shifted) {
  return as_floats(hn::Add(hn::ShiftLeft<23>(as_words(shifted)), as_words(splat(1))));
}

// exp(x) = 2^(shifted - integer_shift) * (1 + fraction)
struct Exponential {
  Vector shifted, fraction;
};
HWY_INLINE Exponential split_exponential(Vector x) {
  const Vector shifted = hn::MulAdd(x, splat(1.44269504F), splat(integer_shift));
  const Vector n = shifted - splat(integer_shift);
  // ln 2 is in two parts, of which the first multiplies exactly.
  const Vector r = hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), x));
  return {shifted,
          hn::MulAdd(polynomial(r, 0.0013946445F, 0.00836658292F, 0.0416662805F, 0.166665435F, 0.5F), r * r, r)};
}

HWY_INLINE Vector exp(Vector x) {
  const auto [shifted, fraction] = split_exponential(at_most(at_least(x, splat(-104)), splat(89)));
  const Vector n = shifted - splat(integer_shift);
#if HWY_TARGET == HWY_AVX3
  return Vector{_mm512_scalef_ps((fraction + splat(1)).raw, n.raw)};
#else
  // Scaling twice reaches the subnormal numbers and infinity.
  const Vector half = hn::MulAdd(n, splat(0.5F), splat(integer_shift));
  return (fraction + splat(1)) * power_of_two(half) * power_of_two(shifted - half + splat(integer_shift));
#endif
}

// For x <= 0. It gives 0 in place of numbers so small that products with them would be subnormal, and therefore slow.
HWY_INLINE Vector exp_of_negative(Vector x) {
  const Vector least = splat(-87);
  const auto [shifted, fraction] = split_exponential(at_least(x, least));
  const Vector scale = power_of_two(shifted);
  return hn::IfThenZeroElse(hn::Lt(x, least), hn::MulAdd(fraction, scale, scale));
}

// For x in [-87, 88].
HWY_INLINE Vector expm1_in_range(Vector x) {
  const auto [shifted, fraction] = split_exponential(x);
  const Vector scale = power_of_two(shifted);
  return hn::MulAdd(fraction, scale, scale - splat(1));
}

HWY_INLINE Vector expm1(Vector x) {
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(20)), hn::CopySign(expm1_in_range(x), x), exp(x) - splat(1));
}

HWY_INLINE Vector sigmoid(Vector x) { return splat(1) / (splat(1) + exp(hn::Neg(x))); }

HWY_INLINE Vector tanh(Vector x) {
  const Vector size = at_most(hn::Abs(x), splat(10));
  const Vector grown = expm1_in_range(size + size);
  return hn::CopySignToAbs(grown / (grown + splat(2)), x);
}

// For x in [-126, 0].
HWY_INLINE Vector exp2_of_negative(Vector x) {
  const Vector shifted = x + splat(integer_shift);
  return power_of_two(shifted) * polynomial(x - (shifted - splat(integer_shift)), 0.00134072558F, 0.00967187528F,
                                            0.0555030853F, 0.24022235F, 0.693147242F, 1.0F);
}

#if HWY_TARGET == HWY_AVX3
HWY_INLINE Vector on_curve(const Curve& curve, float spacing, Vector x) {
  const Vector point = hn::MulAdd(x, splat(1 / spacing), splat(integer_shift));
  const Vector distance = hn::NegMulAdd(point - splat(integer_shift), splat(spacing), x);
  const auto coefficient = [&](int power) MARQUET_INLINED {
    const float* const all = curve.coefficients[power].data();
    return Vector{_mm512_permutex2var_ps(load(all).raw, as_ints(point).raw, load(all + lanes).raw)};
  };
  Vector sum = coefficient(Curve::degree);
  MARQUET_UNROLL for (int power = Curve::degree - 1; power >= 0; --power) sum =
      hn::MulAdd(sum, distance, coefficient(power));
  return sum;
}
#endif

// 1 + erf(x), which needs no care for small x. The fit is to log2(1 - erf(x)).
HWY_INLINE Vector erf_plus_one(Vector x) {
#if HWY_TARGET == HWY_AVX3
  return on_curve(erf_plus_one_curve, erf_spacing, at_most(at_least(x, splat(-4)), splat(3.874F)));
#else
  const Vector size = at_most(hn::Abs(x), splat(4));
  return hn::CopySignToAbs(
             hn::Abs(splat(1) - exp2_of_negative(size * polynomial(size, -3.59321509e-05F, 0.000376565394F,
                                                                   -0.00129223359F, -0.00105627531F, 0.0284660678F,
                                                                   -0.14856366F, -0.918402051F, -1.6279094F))),
             x) +
         splat(1);
#endif
}

HWY_INLINE Vector gelu(Vector x, Vector scale) { return x * splat(0.5) * erf_plus_one(x * scale); }

HWY_INLINE Vector erf(Vector x) {
  const Vector size = at_most(hn::Abs(x), splat(4));
  const Vector slope = polynomial(size * size, 7.8891193e-05F, -0.000802084105F, 0.00518953521F, -0.0268544443F,
                                  0.112836003F, -0.37612626F, 0.128379166F);
  // From 1 on, the fit is to log2(1 - erf(x)).
  const Vector exponent = polynomial(size, 0.00026772797F, -0.0042409692F, 0.031458471F, -0.1486516F, -0.920764923F,
                                     -1.62597513F, -0.000510294107F);
  const Vector far = splat(1) - exp2_of_negative(exponent);
  return hn::CopySign(hn::IfThenElse(hn::Lt(size, splat(1)), hn::MulAdd(slope, size, size), far), x);
}

}  // namespace marquet::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
