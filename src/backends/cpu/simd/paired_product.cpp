// Winograd's inner product: x1 * w1 + x2 * w2 = (x1 + w2) * (x2 + w1) - x1 * x2 - w1 * w2, where the last two terms
// belong to a row alone and a column alone. A processor whose adders work beside its multipliers does three steps of a
// sum in the time of two, one plainly and two as such a pair.
//
// The smaller of x and w would be lost in their sum, so rows and columns are first scaled, by powers of two, to the
// same mean square. Both also take the same irregular signs, so that the unwanted terms cancel and the sums stay small.

#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/paired_product.cpp"
#include <hwy/foreach_target.h>

#include <bit>

#include "backends/cpu/simd/product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace marquet::core::cpu::HWY_NAMESPACE {
namespace {

#if HWY_TARGET == HWY_AVX3  // It takes 32 registers.

// The table runs on for a vector after its period.
constexpr int64_t sign_period = 256;
constexpr auto signs = [] {
  std::array<float, sign_period + lanes> table{};
  for (uint32_t step = 0; step < table.size(); ++step)
    table[step] = std::popcount(static_cast<uint32_t>(step % sign_period) * 0x9E3779B1U) % 2 == 0 ? 1 : -1;
  return table;
}();

// Numbers outside this range are not paired, and are scaled only far enough to keep their products in range.
constexpr float least_square = 0x1p-100F, greatest_square = 0x1p100F;

// A few huge inputs would drown the others, even in a column that ignores them. So a sixteenth of a scaled row must
// reach this.
constexpr float least_weighty = 0x1p-5F;

// The power of two nearest to the square root, and its reciprocal.
HWY_INLINE std::pair<Vector, Vector> root_and_reciprocal(Vector square) {
  const auto exponent = hn::ShiftLeft<23>(hn::ShiftRight<24>(hn::Add(as_words(square), as_words(splat(2)))));
  return {as_floats(exponent), as_floats(hn::Sub(hn::Set(Words(), 254U << 23), exponent))};
}

HWY_INLINE auto is_in_range(Vector square) {
  return hn::And(hn::Gt(square, splat(least_square)), hn::Lt(square, splat(greatest_square)));
}

bool balance_rows(Rows input, std::span<const Stretch> stretches, int64_t rows, Rows output, RowTerms* terms) {
  int64_t depth = 0;
  for (const Stretch stretch : stretches) depth += (stretch.last - stretch.first) / 4;
  const Vector share = splat(1 / static_cast<float>(depth));
  bool can_pair = true;
  // A few rows at a time, so that the long chain of one overlaps with the others.
  constexpr int64_t batch = 4;
  for (int64_t first = 0; first < rows; first += batch) {
    const std::byte *from[batch], *next[batch];
    float* to[batch];
    Vector squares[batch], bits[batch], factors[batch], products[batch];
    MARQUET_UNROLL for (int r = 0; r < batch; ++r) {
      from[r] = input.row<std::byte>(std::min(first + r, rows - 1));
      next[r] = input.row<std::byte>(std::min(first + batch + r, rows - 1));
      to[r] = output.row<float>(first + r);
      squares[r] = bits[r] = products[r] = splat(0);
    }
    int64_t step = 0;
    for (const Stretch stretch : stretches) {
      for (int64_t at = stretch.first; at < stretch.last; at += vector_bytes) {
        const int64_t count = std::min(lanes, (stretch.last - at) / 4);
        const Vector sign = load(&signs[step % sign_period]);
        MARQUET_UNROLL for (int r = 0; r < batch; ++r) {
          __builtin_prefetch(next[r] + at, 0, 2);
          const Vector x = load_some(from[r] + at, count);
          squares[r] = hn::MulAdd(x, x, squares[r]);
          bits[r] = hn::Or(bits[r], x);
          store(x * sign, to[r] + step);
        }
        step += count;
      }
    }
    MARQUET_UNROLL for (int r = 0; r < batch; ++r) {
      const Vector square = hn::SumOfLanes(Floats(), squares[r]) * share;
      auto [scale, factor] = root_and_reciprocal(square);
      if (!hn::AllTrue(Floats(), is_in_range(square))) {
        const bool is_zero = hn::AllTrue(Floats(), hn::Eq(bits[r], splat(0))), is_tiny = hn::GetLane(square) < 1;
        can_pair &= is_zero;
        scale = splat(is_zero ? 0 : is_tiny ? 0x1p-32F : 0x1p32F);
        factor = splat(is_tiny ? 0x1p32F : 0x1p-32F);
      }
      terms[first + r].scale = hn::GetLane(scale);
      factors[r] = factor;
    }
    Vector before[batch] = {};
    int64_t weighty[batch] = {};
    const int64_t ahead = (to[1] - to[0]) * batch;
    // The last step of each three is multiplied by the one before it.
    uint64_t lasts = 0x924924924924;
    for (step = 0; step < depth; step += lanes, lasts = lasts >> lanes | (lasts & 0xFFFF) << 2 * lanes) {
      MARQUET_UNROLL for (int r = 0; r < batch; ++r) {
        prefetch_to_write(to[r] + ahead + step);
        const Vector x = load_some(to[r] + step, std::min(lanes, depth - step)) * factors[r];
        store(x, to[r] + step);
        const Vector shifted =
            as_floats(hn::Vec<Ints>{_mm512_alignr_epi32(as_ints(x).raw, as_ints(before[r]).raw, 15)});
        products[r].raw = _mm512_mask3_fmadd_ps(x.raw, shifted.raw, products[r].raw, static_cast<__mmask16>(lasts));
        before[r] = x;
        weighty[r] += static_cast<int64_t>(hn::CountTrue(Floats(), hn::Gt(hn::Abs(x), splat(least_weighty))));
      }
    }
    MARQUET_UNROLL for (int r = 0; r < batch; ++r) {
      terms[first + r].surplus = hn::GetLane(hn::SumOfLanes(Floats(), products[r]));
      can_pair &= weighty[r] == 0 || weighty[r] * 16 >= depth;
    }
  }
  return can_pair;
}

bool balance_columns(std::byte* weights, int64_t pitch, int64_t depth, float* terms, int32_t* weighty) {
  bool can_pair = true;
  for (int64_t at = 0; at < pitch; at += vector_bytes, terms += 2 * lanes) {
    Vector squares = splat(0), bits = splat(0), surplus = splat(0), before = splat(0), count = splat(0);
    for (int64_t step = 0; step < depth; ++step) {
      const Vector weight = load(weights + step * pitch + at);
      squares = hn::MulAdd(weight, weight, squares);
      bits = hn::Or(bits, weight);
    }
    const Vector square = squares / splat(static_cast<float>(depth));
    const auto [scale, factor] = root_and_reciprocal(square);
    const auto is_zero = hn::Eq(bits, splat(0));
    for (int64_t step = 0, place = 0; step < depth; ++step, place = place == 2 ? 0 : place + 1) {
      const Vector weight = load(weights + step * pitch + at) * (factor * splat(signs[step % sign_period]));
      store(weight, weights + step * pitch + at);
      if (place == 2) surplus = hn::MulAdd(weight, before, surplus);
      before = weight;
      const auto is_weighty = hn::Gt(hn::Abs(weight), splat(0.125) * factor * hn::Sqrt(square));
      count += hn::IfThenElseZero(is_weighty, splat(1));
      weighty[step] += static_cast<int32_t>(hn::CountTrue(Floats(), is_weighty));
    }
    store(surplus, terms);
    store(hn::IfThenZeroElse(is_zero, scale), terms + lanes);
    const auto is_dense = hn::Gt(count, splat(0.6F * static_cast<float>(depth)));
    can_pair &= hn::AllTrue(Floats(), hn::Or(is_zero, hn::And(is_in_range(square), is_dense)));
  }
  return can_pair;
}

#define EACH_VECTOR MARQUET_UNROLL for (int v = 0; v < vectors; ++v)
#define EACH_ROW MARQUET_UNROLL for (int r = 0; r < rows; ++r)

struct PairedLane {
  static constexpr bool gives_floats = true;
  static constexpr int most_rows(int vectors) { return vectors == 4 ? 5 : vectors == 3 ? 6 : 8; }
  static HWY_INLINE Vector add(Vector x, Vector y) { return x + y; }

  // In assembly, since a compiler would start so many additions early that the sums left their registers.
  static HWY_INLINE void add_single(Vector x, Vector w, Vector& sum) {
    asm volatile("vfmadd231ps %1, %2, %0" : "+v"(sum.raw) : "v"(x.raw), "v"(w.raw));
  }
  static HWY_INLINE void add_pair(Vector x1, Vector x2, Vector w1, Vector w2, Vector& sum) {
    __m512 left, right;
    asm volatile("vaddps %3, %6, %1\n vaddps %4, %5, %2\n vfmadd231ps %1, %2, %0"
                 : "+v"(sum.raw), "=&v"(left), "=&v"(right)
                 : "v"(x1.raw), "v"(x2.raw), "v"(w1.raw), "v"(w2.raw));
  }

  template <int rows, int vectors>
  static void block(const Product& product, int64_t first, Rows output, Prefetcher& prefetcher) {
    constexpr int64_t pitch = vectors * vector_bytes;
    Vector sums[rows][vectors];
    EACH_ROW EACH_VECTOR sums[r][v] = splat(0);
    const std::byte* input[rows];
    EACH_ROW input[r] = product.input.row<std::byte>(first + r);
    const std::byte *weights = product.weights, *upcoming = prefetcher.next;
    const int64_t upcoming_step = std::min<int64_t>(64, 3 * prefetcher.step), last = product.stretches[0].last;
    int64_t at = product.stretches[0].first;
    const auto single_step = [&]() MARQUET_INLINED {
      Vector w[vectors];
      EACH_VECTOR w[v] = load(weights + v * vector_bytes);
      EACH_ROW {
        const Vector x = broadcast(input[r] + at);
        EACH_VECTOR add_single(x, w[v], sums[r][v]);
      }
    };
    for (const int64_t end = product.pairing.is_paired ? last - 8 : 0; at < end; at += 12, weights += 3 * pitch) {
      __builtin_prefetch(upcoming, 0, 2);
      upcoming += upcoming_step;
      Vector w0[vectors], w1[vectors], w2[vectors];
      if constexpr (vectors == 4) single_step();
      if constexpr (vectors < 4) EACH_VECTOR w0[v] = load(weights + v * vector_bytes);
      EACH_VECTOR w1[v] = load(weights + pitch + v * vector_bytes);
      EACH_VECTOR w2[v] = load(weights + 2 * pitch + v * vector_bytes);
      EACH_ROW {
        const Vector x0 = broadcast(input[r] + at), x1 = broadcast(input[r] + at + 4),
                     x2 = broadcast(input[r] + at + 8);
        EACH_VECTOR {
          if constexpr (vectors < 4) add_single(x0, w0[v], sums[r][v]);
          add_pair(x1, x2, w1[v], w2[v], sums[r][v]);
        }
      }
    }
    for (; at < last; at += 4, weights += pitch) single_step();
    prefetcher.next = upcoming;

    add_earlier<PairedLane>(product, first, sums);
    if (const float* const columns = product.pairing.columns) {
      const RowTerms* const terms = product.pairing.rows + first;
      if (product.pairing.is_paired) {
        EACH_ROW EACH_VECTOR sums[r][v] -= splat(terms[r].surplus) + load(columns + 2 * v * lanes);
      }
      EACH_ROW EACH_VECTOR sums[r][v] *= splat(terms[r].scale) * load(columns + (2 * v + 1) * lanes);
    }
    finish_block<PairedLane>(product, first, output, sums);
  }
};

#undef EACH_VECTOR
#undef EACH_ROW

void add_paired_product(Kernels& kernels) {
  kernels.paired_product = multiply<PairedLane, PairedLane>;
  kernels.balance_rows = balance_rows;
  kernels.balance_columns = balance_columns;
}
#else
void add_paired_product(Kernels& /*kernels*/) {}
#endif

}  // namespace
}  // namespace marquet::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace marquet::core::cpu {
void add_paired_product_kernels(InstructionSet set, Kernels& kernels) {
  MARQUET_FOR_SET(set, add_paired_product)(kernels);
}
}  // namespace marquet::core::cpu
#endif
