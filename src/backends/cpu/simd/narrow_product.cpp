#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/narrow_product.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/amx.hpp"
#include "backends/cpu/simd/product-inl.h"

// The dot-product instructions lie outside Highway's targets, so they are spelt in assembly. Machine says which exist.
HWY_BEFORE_NAMESPACE();
namespace marquet::core::cpu::HWY_NAMESPACE {
namespace {

struct IntegerLane {
  static constexpr bool gives_floats = false;
  static HWY_INLINE Vector add(Vector x, Vector y) { return as_floats(hn::Add(as_words(x), as_words(y))); }
};

// Bytes widened to 16 bits multiply exactly on every processor, where x86's own byte product saturates.
struct PairLane : IntegerLane, SharedFactor {
  HWY_INLINE PairLane(Stretch stretch, int64_t step) : SharedFactor(stretch, step) {}
  static HWY_INLINE Vector multiply_add(Vector input, Vector weights, Vector sum) {
#if HWY_TARGET == HWY_AVX3
    return add(sum, as_floats(hn::Vec<Ints>{_mm512_madd_epi16(as_ints(input).raw, as_ints(weights).raw)}));
#elif HWY_TARGET == HWY_AVX2
    return add(sum, as_floats(hn::Vec<Ints>{_mm256_madd_epi16(as_ints(input).raw, as_ints(weights).raw)}));
#else
    const auto high = [](Vector pair) HWY_ATTR { return hn::ShiftRight<16>(as_ints(pair)); };
    const auto low = [&](Vector pair) HWY_ATTR { return high(as_floats(hn::ShiftLeft<16>(as_words(pair)))); };
    return add(sum, as_floats(low(input) * low(weights) + high(input) * high(weights)));
#endif
  }
};

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_ARCH_ARM_A64
struct QuadLane : IntegerLane, SharedFactor {
  HWY_INLINE QuadLane(Stretch stretch, int64_t step) : SharedFactor(stretch, step) {}
  static HWY_INLINE Vector multiply_add(Vector input, Vector weights, Vector sum) {
    auto total = sum.raw;
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(total) : "v"(input.raw), "v"(weights.raw));
#elif HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(total) : "x"(input.raw), "x"(weights.raw));
#else
    asm(".arch armv8.2-a+dotprod\n sdot %0.4s, %1.16b, %2.16b" : "+w"(total) : "w"(input.raw), "w"(weights.raw));
#endif
    return Vector{total};
  }
};
#else
using QuadLane = PairLane;  // Never chosen.
#endif

#if HWY_TARGET == HWY_AVX3
struct Bf16Lane : SharedFactor {
  static constexpr bool gives_floats = true;
  HWY_INLINE Bf16Lane(Stretch stretch, int64_t step) : SharedFactor(stretch, step) {}
  static HWY_INLINE Vector add(Vector x, Vector y) { return x + y; }
  static HWY_INLINE Vector multiply_add(Vector input, Vector weights, Vector sum) {
    auto total = sum.raw;
    asm("vdpbf16ps %2, %1, %0" : "+v"(total) : "v"(input.raw), "v"(weights.raw));
    return Vector{total};
  }
};
#endif

ProductKernel narrow_product(Multiplier multiplier) {
#if HWY_TARGET == HWY_AVX3
  if (multiplier == Multiplier::bf16_pairs) return multiply<Bf16Lane>;
  if (multiplier == Multiplier::bf16_tiles) return multiply_bf16_tiles;
  if (multiplier == Multiplier::byte_tiles) return multiply_byte_tiles;
#endif
  // NOLINTNEXTLINE(misc-redundant-expression): the two lanes are one type on some targets.
  return multiplier == Multiplier::byte_quads ? multiply<QuadLane> : multiply<PairLane>;
}

void add_narrow_product(Kernels& kernels) { kernels.narrow_product = narrow_product; }

}  // namespace
}  // namespace marquet::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace marquet::core::cpu {
void add_narrow_product_kernels(InstructionSet set, Kernels& kernels) {
  MARQUET_FOR_SET(set, add_narrow_product)(kernels);
}
}  // namespace marquet::core::cpu
#endif
