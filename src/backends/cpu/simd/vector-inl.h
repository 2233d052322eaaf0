// Vector types and helpers. Like every -inl.h file, it is included once for each of Highway's targets.
#if defined(MARQUET_VECTOR_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef MARQUET_VECTOR_INL
#undef MARQUET_VECTOR_INL
#else
#define MARQUET_VECTOR_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "backends/cpu/simd/kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace marquet::core::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, 16>;
using Ints = hn::RebindToSigned<Floats>;
using Words = hn::RebindToUnsigned<Floats>;
using Vector = hn::Vec<Floats>;

constexpr int64_t lanes = hn::MaxLanes(Floats());
constexpr int64_t vector_bytes = lanes * 4;
constexpr int registers = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 32 : 16;

HWY_INLINE Vector splat(float value) { return hn::Set(Floats(), value); }
HWY_INLINE Vector load(const void* from) { return hn::LoadU(Floats(), static_cast<const float*>(from)); }
HWY_INLINE void store(Vector value, void* to) { hn::StoreU(value, Floats(), static_cast<float*>(to)); }
HWY_INLINE Vector broadcast(const void* from) {
  float value;
  std::memcpy(&value, from, sizeof value);
  return splat(value);
}
template <class V>
HWY_INLINE Vector as_floats(V value) {
  return hn::BitCast(Floats(), value);
}
HWY_INLINE hn::Vec<Ints> as_ints(Vector value) { return hn::BitCast(Ints(), value); }
HWY_INLINE hn::Vec<Words> as_words(Vector value) { return hn::BitCast(Words(), value); }

// These two touch only the first `count` lanes in memory. The other lanes load as 0.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_some(Tag tag, const void* from, int64_t count) {
  using T = hn::TFromD<Tag>;
  if constexpr (HWY_TARGET == HWY_AVX3 || (HWY_TARGET == HWY_AVX2 && sizeof(T) == 4)) {
    return hn::MaskedLoad(hn::FirstN(tag, count), tag, static_cast<const T*>(from));
  } else {
    T padded[lanes] = {};
    for (int64_t i = 0; i < lanes - 1 && i < count; ++i) padded[i] = static_cast<const T*>(from)[i];
    return count == lanes ? hn::LoadU(tag, static_cast<const T*>(from)) : hn::LoadU(tag, padded);
  }
}
template <class Tag>
HWY_INLINE void store_some(hn::Vec<Tag> value, Tag tag, void* to, int64_t count) {
  using T = hn::TFromD<Tag>;
  if constexpr (HWY_TARGET == HWY_AVX3) {
    hn::BlendedStore(value, hn::FirstN(tag, count), tag, static_cast<T*>(to));
  } else if (count == lanes) {
    hn::StoreU(value, tag, static_cast<T*>(to));
  } else if constexpr (HWY_TARGET == HWY_AVX2 && sizeof(T) == 4) {
    hn::BlendedStore(value, hn::FirstN(tag, count), tag, static_cast<T*>(to));
  } else {
    T all[lanes];
    hn::StoreU(value, tag, all);
    std::memcpy(to, all, count * sizeof(T));
  }
}
HWY_INLINE Vector load_some(const void* from, int64_t count) { return load_some(Floats(), from, count); }
HWY_INLINE void store_some(Vector value, void* to, int64_t count) { store_some(value, Floats(), to, count); }

// The lanes [first, last) of a vector whose elements lie `step` apart, and `fill` in the others, which are not read.
template <int step>
HWY_INLINE Vector load_between(const float* from, int first, int last, Vector fill) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  const auto between = [](int low, int high) HWY_ATTR {
    const auto lane = hn::Iota(Ints(), 0);
    return hn::RebindMask(Floats(),
                          hn::AndNot(hn::Lt(lane, hn::Set(Ints(), low)), hn::Lt(lane, hn::Set(Ints(), high))));
  };
  Vector loaded = hn::MaskedLoad(between(step * first, step * (last - 1) + 1), Floats(), from);
  if (step == 2) {
    const auto upper = between(2 * first - lanes, 2 * last - 1 - lanes);
    loaded = hn::ConcatEven(Floats(), hn::MaskedLoad(upper, Floats(), from + lanes), loaded);
  }
  return hn::IfThenElse(between(first, last), loaded, fill);
#else
  float all[lanes];
  store(fill, all);
  for (int i = std::max(first, 0); i < std::min<int>(last, lanes); ++i) all[i] = from[step * i];
  return load(all);
#endif
}

// These two keep a NaN in `value`, as x86 does with its second operand.
HWY_INLINE Vector at_least(Vector value, Vector low) {
  if constexpr (HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2) return hn::Max(low, value);
  return hn::IfThenElse(hn::Lt(value, low), low, value);
}
HWY_INLINE Vector at_most(Vector value, Vector high) {
  if constexpr (HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2) return hn::Min(high, value);
  return hn::IfThenElse(hn::Lt(high, value), high, value);
}
HWY_INLINE Vector clamped(Vector x, const Finish& finish) {
  return at_most(at_least(x, splat(finish.low)), splat(finish.high));
}
HWY_INLINE Vector gated(Vector x, const Finish& finish) {
  return x * clamped(x * splat(finish.slope) + splat(finish.intercept), finish);
}
HWY_INLINE Vector maximum(Vector x, Vector y) { return hn::IfThenElse(hn::IsNaN(y), y, at_least(x, y)); }
HWY_INLINE Vector minimum(Vector x, Vector y) { return hn::IfThenElse(hn::IsNaN(y), y, at_most(x, y)); }

}  // namespace marquet::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
