#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/product.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace marquet::core::cpu::HWY_NAMESPACE {
namespace {

template <bool per_lane>
struct FloatLane {
  static constexpr bool gives_floats = true, reads_vectors = per_lane;
  static HWY_INLINE Vector add(Vector x, Vector y) { return x + y; }
  static HWY_INLINE Vector multiply_add(Vector input, Vector weights, Vector sum) {
    return hn::MulAdd(input, weights, sum);
  }
};

ProductKernel product(Multiplier multiplier) {
  return multiplier == Multiplier::per_lane ? multiply<FloatLane<true>> : multiply<FloatLane<false>>;
}

void add_product(Kernels& kernels) {
  kernels.panel_vectors = panel_vectors;
  kernels.product = product;
}

}  // namespace
}  // namespace marquet::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace marquet::core::cpu {
void add_product_kernels(InstructionSet set, Kernels& kernels) { MARQUET_FOR_SET(set, add_product)(kernels); }
}  // namespace marquet::core::cpu
#endif
