#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/nibbles.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace marquet::core::cpu::HWY_NAMESPACE {
namespace {

// The codes of one vector of columns, less their zero point.
class Levels {
 public:
  Levels() = default;
  HWY_INLINE explicit Levels(Vector zero) {
    MARQUET_UNROLL for (int place = 0; place < 2; ++place) offsets_[place] = unit(place) + zero;
  }

  HWY_INLINE Vector operator()(Vector codes, int number) const {
    const Vector byte = as_floats(hn::ShiftRightSame(as_words(codes), number / 2 * 8));
    const int place = number % 2;
    return hn::OrAnd(unit(place), byte, as_floats(hn::Set(Words(), 15U << 4 * place))) - offsets_[place];
  }

 private:
  // In this number's mantissa, the nibble at `place` counts ones.
  static HWY_INLINE Vector unit(int place) { return splat(place == 0 ? 0x1p23F : 0x1p19F); }

  Vector offsets_[2];
};

HWY_INLINE const std::byte* start_block(const Nibbles& nibbles, const std::byte* block, int64_t vector,
                                        Levels& levels) {
  levels = Levels(nibbles.has_zeros ? load(block + nibbles.pitch + vector * vector_bytes) : splat(nibbles.zero));
  return block + (nibbles.has_zeros ? 2 : 1) * nibbles.pitch;
}

template <int vectors>
void multiply_columns(const Nibbles& nibbles, int64_t first, const float* input, float* sums) {
  Vector totals[vectors];
  MARQUET_UNROLL for (int v = 0; v < vectors; ++v) totals[v] = splat(0);
  const std::byte* next = nibbles.data;
  for (int64_t step = 0; step < nibbles.depth;) {
    const std::byte* const block = next;
    Levels levels[vectors];
    Vector parts[vectors][2];
    MARQUET_UNROLL for (int v = 0; v < vectors; ++v) {
      next = start_block(nibbles, block, first + v, levels[v]);
      parts[v][0] = parts[v][1] = splat(0);
    }
    for (const int64_t end = std::min(step + nibbles.block, nibbles.depth); step < end;
         step += 8, next += nibbles.pitch) {
      MARQUET_UNROLL for (int v = 0; v < vectors; ++v) {
        __builtin_prefetch(next + 4096 + (first + v) * vector_bytes);
        const Vector codes = load(next + (first + v) * vector_bytes);
        MARQUET_UNROLL for (int n = 0; n < 8; ++n) {
          parts[v][n % 2] = hn::MulAdd(levels[v](codes, n), splat(input[step + n]), parts[v][n % 2]);
        }
      }
    }
    MARQUET_UNROLL for (int v = 0; v < vectors; ++v) {
      totals[v] = hn::MulAdd(parts[v][0] + parts[v][1], load(block + (first + v) * vector_bytes), totals[v]);
    }
  }
  MARQUET_UNROLL for (int v = 0; v < vectors; ++v) store(totals[v], sums + (first + v) * lanes);
}

void multiply_nibbles(const Nibbles& nibbles, const float* input, float* sums) {
  constexpr int widest = registers / 8;
  const int64_t vectors = nibbles.pitch / vector_bytes;
  if (vectors == widest) return multiply_columns<widest>(nibbles, 0, input, sums);
  for (int64_t v = 0; v < vectors; ++v) multiply_columns<1>(nibbles, v, input, sums);
}

void widen_nibbles(const Nibbles& panel, std::byte* to) {
  const Nibbles nibbles = panel;
  const std::byte* next = nibbles.data;
  for (int64_t first = 0; first < nibbles.depth; first += nibbles.block) {
    const std::byte* const block = next;
    next += (nibbles.has_zeros ? 2 : 1) * nibbles.pitch;
    for (int64_t step = first; step < std::min(first + nibbles.block, nibbles.depth);
         step += 8, next += nibbles.pitch) {
      for (int64_t at = 0; at < nibbles.pitch; at += vector_bytes) {
        Levels levels;
        start_block(nibbles, block, at / vector_bytes, levels);
        __builtin_prefetch(next + 4096 + at);
        const Vector codes = load(next + at), scale = load(block + at);
        MARQUET_UNROLL for (int n = 0; n < 8; ++n)
            store(levels(codes, n) * scale, to + (step + n) * nibbles.pitch + at);
      }
    }
  }
}

void add_nibbles(Kernels& kernels) {
  kernels.multiply_nibbles = multiply_nibbles;
  kernels.widen_nibbles = widen_nibbles;
}

}  // namespace
}  // namespace marquet::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace marquet::core::cpu {
void add_nibble_kernels(InstructionSet set, Kernels& kernels) { MARQUET_FOR_SET(set, add_nibbles)(kernels); }
}  // namespace marquet::core::cpu
#endif
