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
constexpr bool has_fused_multiply_add = HWY_NATIVE_FMA && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128;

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
  } else if (lanes == 1 || count == lanes) {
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

// Loads the lanes [first, last) of a vector whose elements lie `step` apart. The others are not read.
template <int step>
class PartialLoad {
 public:
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  HWY_INLINE PartialLoad(int first, int last)
      : wanted_(between(first, last)),
        lower_(between(step * first, step * (last - 1) + 1)),
        upper_(between(2 * first - lanes, 2 * last - 1 - lanes)) {}

  HWY_INLINE Vector operator()(const float* from, Vector fill) const {
    Vector loaded = hn::MaskedLoad(lower_, Floats(), from);
    if (step == 2) loaded = hn::ConcatEven(Floats(), hn::MaskedLoad(upper_, Floats(), from + lanes), loaded);
    return hn::IfThenElse(wanted_, loaded, fill);
  }

 private:
  static HWY_INLINE hn::Mask<Floats> between(int first, int last) {
    const auto below = [](int end) HWY_ATTR { return hn::FirstN(Floats(), std::clamp<int>(end, 0, lanes)); };
    return hn::AndNot(below(first), below(last));
  }

  hn::Mask<Floats> wanted_, lower_, upper_;
#else
  PartialLoad(int first, int last) : first_(std::max(first, 0)), last_(std::min<int>(last, lanes)) {}

  Vector operator()(const float* from, Vector fill) const {
    float all[lanes];
    store(fill, all);
    for (int i = first_; i < last_; ++i) all[i] = from[step * i];
    return load(all);
  }

 private:
  int first_, last_;
#endif
};

// Every other element, of 2 * lanes that are all read.
HWY_INLINE Vector load_alternate(const float* from) {
#if HWY_TARGET == HWY_SCALAR
  return load(from);
#else
  return hn::ConcatEven(Floats(), load(from + lanes), load(from));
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
