#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/product.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace marquet::core::cpu::HWY_NAMESPACE {
namespace {

struct OwnFactor {
  static constexpr bool has_single_steps = true, prefetches = false;
  HWY_INLINE OwnFactor(Stretch stretch, int64_t /*at*/) : first(stretch.first) {}
  HWY_INLINE Vector factor(const std::byte* row, int vector) const { return load(row + first + vector * vector_bytes); }
  int64_t first;
};

struct GroupFactor : OwnFactor {
  static constexpr bool has_single_steps = false;
  HWY_INLINE GroupFactor(Stretch stretch, int64_t at)
      : OwnFactor(stretch, at),
        members(hn::OrAnd(hn::Set(Ints(), (at - first) >> 2), hn::Iota(Ints(), 0),
                          hn::Set(Ints(), (first - stretch.last) >> 2))) {}
  HWY_INLINE Vector factor(const std::byte* row, int vector) const {
    return hn::TableLookupLanes(OwnFactor::factor(row, vector), hn::IndicesFromVec(Floats(), members));
  }
  hn::Vec<Ints> members;
};

template <class Factor>
struct FloatLane : Factor {
  static constexpr bool gives_floats = true;
  HWY_INLINE FloatLane(Stretch stretch, int64_t at) : Factor(stretch, at) {}
  static HWY_INLINE Vector add(Vector x, Vector y) { return x + y; }
  static HWY_INLINE Vector multiply_add(Vector input, Vector weights, Vector sum) {
    return hn::MulAdd(input, weights, sum);
  }
};

ProductKernel product(Multiplier multiplier) {
  if (multiplier == Multiplier::per_group) return multiply<FloatLane<GroupFactor>>;
  return multiplier == Multiplier::per_lane ? multiply<FloatLane<OwnFactor>> : multiply<FloatLane<SharedFactor>>;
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
