// Between a chain's lanes and narrower types.
#if defined(MARQUET_CONVERSIONS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef MARQUET_CONVERSIONS_INL
#undef MARQUET_CONVERSIONS_INL
#else
#define MARQUET_CONVERSIONS_INL
#endif

#include "backends/cpu/simd/math-inl.h"
#include "base/type.hpp"

HWY_BEFORE_NAMESPACE();
namespace marquet::core::cpu::HWY_NAMESPACE {

template <class T>
using Narrow = hn::Rebind<T, Floats>;
using Halves = hn::Vec<Narrow<uint16_t>>;

HWY_INLINE Vector widen_f16(Halves bits) {
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128  // Highway's emulation has no infinities and truncates.
  uint16_t from[lanes];
  float to[lanes];
  hn::StoreU(bits, Narrow<uint16_t>(), from);
  std::transform(from, from + lanes, to, from_f16_bits);
  return load(to);
#else
  return hn::PromoteTo(Floats(), hn::BitCast(Narrow<hwy::float16_t>(), bits));
#endif
}

HWY_INLINE Halves narrow_f16(Vector value) {
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
  float from[lanes];
  uint16_t to[lanes];
  store(value, from);
  std::transform(from, from + lanes, to, to_f16_bits);
  return hn::LoadU(Narrow<uint16_t>(), to);
#elif HWY_TARGET == HWY_AVX3
  return Halves{_mm512_cvtps_ph(value.raw, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)};
#else
  return hn::BitCast(Narrow<uint16_t>(), hn::DemoteTo(Narrow<hwy::float16_t>(), value));
#endif
}

HWY_INLINE Vector look_up(const std::byte* table, Vector byte) {
  const auto word = hn::And(hn::ShiftRight<2>(as_ints(byte)), hn::Set(Ints(), 63));
#if HWY_TARGET == HWY_AVX3
  const auto half = [&](int at) HWY_ATTR {
    return Vector{_mm512_permutex2var_ps(load(table + at).raw, word.raw, load(table + at + 64).raw)};
  };
  const Vector four =
      hn::IfThenElse(hn::RebindMask(Floats(), hn::TestBit(word, hn::Set(Ints(), 32))), half(128), half(0));
#else
  const Vector four = as_floats(hn::GatherIndex(Ints(), reinterpret_cast<const int32_t*>(table), word));
#endif
  const auto shift = hn::ShiftLeft<3>(hn::And(as_words(byte), hn::Set(Words(), 3)));
  return as_floats(hn::And(as_words(four) >> shift, hn::Set(Words(), 255)));
}

HWY_INLINE Vector quantize(Vector value, const ChainStep* constants) {
  const auto constant = [&](int n) HWY_ATTR { return broadcast(&constants[n].operand); };
  const Vector x = at_most(at_least(value, constant(0)), constant(1));
#if HWY_NATIVE_FMA && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
  // One correction by the exact remainder gives the rounded quotient, several times sooner than a division.
  const Vector estimate = x * constant(3);
  const Vector quotient = hn::MulAdd(hn::NegMulAdd(estimate, constant(2), x), constant(3), estimate);
#else
  const Vector quotient = x / constant(2);
#endif
  const Vector origin = splat(integer_shift) - constant(4);
  return hn::IfThenZeroElse(hn::IsNaN(x),
                            as_floats(hn::Sub(as_ints(quotient + splat(integer_shift)), as_ints(origin))));
}

// From a float to an integer between two small bounds.
HWY_INLINE Vector saturate(Vector value, Vector low, Vector high) {
  const Vector within = hn::IfThenZeroElse(hn::IsNaN(value), at_most(at_least(value, low), high));
#if HWY_TARGET == HWY_AVX3  // Highway's conversion also mends what is out of range.
  return as_floats(hn::Vec<Ints>{_mm512_cvttps_epi32(within.raw)});
#else
  return as_floats(hn::ConvertTo(Ints(), within));
#endif
}

}  // namespace marquet::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
