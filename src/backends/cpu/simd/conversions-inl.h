// Between lanes and narrower types.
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

// For integers that are in the range of T.
template <class T>
HWY_INLINE hn::Vec<Narrow<T>> narrowed(Vector value) {
#if HWY_TARGET == HWY_AVX3  // One truncation does for Highway's saturating packs.
  if constexpr (sizeof(T) == 1) return {_mm512_cvtepi32_epi8(as_ints(value).raw)};
  if constexpr (sizeof(T) == 2) return {_mm512_cvtepi32_epi16(as_ints(value).raw)};
#else
  return hn::DemoteTo(Narrow<T>(), as_ints(value));
#endif
}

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

using Bytes = Narrow<uint8_t>;

HWY_INLINE Vector load_bytes(const void* from, int64_t count) {
  const auto bytes =
      count == lanes ? hn::LoadU(Bytes(), static_cast<const uint8_t*>(from)) : load_some(Bytes(), from, count);
  return as_floats(hn::PromoteTo(Ints(), bytes));
}

HWY_INLINE Vector with_sign(Vector byte, bool is_signed) {
  return is_signed ? as_floats(hn::ShiftRight<24>(hn::ShiftLeft<24>(as_ints(byte)))) : byte;
}

// The lowest byte of each lane.
HWY_INLINE void store_bytes(Vector value, void* to, int64_t count) {
  const auto bytes =
      narrowed<uint8_t>(HWY_TARGET == HWY_AVX3 ? value : as_floats(hn::And(as_ints(value), hn::Set(Ints(), 255))));
  count == lanes ? hn::StoreU(bytes, Bytes(), static_cast<uint8_t*>(to)) : store_some(bytes, Bytes(), to, count);
}

// Takes the lowest byte of each lane to an unsigned byte, by a table of 256.
class ByteLookUp {
 public:
#if HWY_TARGET == HWY_AVX3
  HWY_INLINE explicit ByteLookUp(const std::byte* table)
      : quarters_{load(table), load(table + 64), load(table + 128), load(table + 192)} {}
#else
  HWY_INLINE explicit ByteLookUp(const std::byte* table) : table_(reinterpret_cast<const int32_t*>(table)) {}
#endif

  HWY_INLINE Vector operator()(Vector byte) const {
    const auto shift = hn::ShiftLeft<3>(hn::And(as_words(byte), hn::Set(Words(), 3)));
    return as_floats(hn::And(as_words(four_at(hn::ShiftRight<2>(as_ints(byte)))) >> shift, hn::Set(Words(), 255)));
  }

 private:
#if HWY_TARGET == HWY_AVX3
  HWY_INLINE Vector four_at(hn::Vec<Ints> word) const {
    const Vector low{_mm512_permutex2var_ps(quarters_[0].raw, word.raw, quarters_[1].raw)};
    const Vector high{_mm512_permutex2var_ps(quarters_[2].raw, word.raw, quarters_[3].raw)};
    return hn::IfThenElse(hn::RebindMask(Floats(), hn::TestBit(word, hn::Set(Ints(), 32))), high, low);
  }
  Vector quarters_[4];
#else
  HWY_INLINE Vector four_at(hn::Vec<Ints> word) const {
    return as_floats(hn::GatherIndex(Ints(), table_, hn::And(word, hn::Set(Ints(), 63))));
  }
  const int32_t* table_;
#endif
};

// Takes NaN to the lower bound too.
HWY_INLINE Vector bounded_below(Vector x, const Quantizer& quantizer) {
  if constexpr (HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2) return hn::Max(x, splat(quantizer.low));
  return hn::IfThenElse(hn::Gt(x, splat(quantizer.low)), x, splat(quantizer.low));
}

// The rounded quotient plus integer_shift, of a number that is not below the lower bound.
HWY_INLINE Vector shifted_quotient(Vector value, const Quantizer& quantizer) {
  const Vector x = at_most(value, splat(quantizer.high));
  if (!has_fused_multiply_add) return x / splat(quantizer.scale) + splat(integer_shift);
  // One correction by the exact remainder gives the rounded quotient, several times sooner than a division.
  const Vector reciprocal = splat(quantizer.reciprocal), estimate = x * reciprocal;
  const Vector quotient = hn::MulAdd(hn::NegMulAdd(estimate, splat(quantizer.scale), x), reciprocal, estimate);
  return quotient + splat(integer_shift);
}

HWY_INLINE Vector quantize(Vector x, const Quantizer& quantizer) {
  const Vector shifted = shifted_quotient(bounded_below(x, quantizer), quantizer);
  const auto code = hn::Sub(as_ints(shifted), as_ints(splat(integer_shift - quantizer.zero)));
  return as_floats(hn::IfThenElseZero(hn::RebindMask(Ints(), hn::Eq(x, x)), code));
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
