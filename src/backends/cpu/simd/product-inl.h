// The register-blocked product, for any way of multiplying lanes.
#if defined(MARQUET_PRODUCT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef MARQUET_PRODUCT_INL
#undef MARQUET_PRODUCT_INL
#else
#define MARQUET_PRODUCT_INL
#endif

#include <utility>

#include "backends/cpu/simd/lookahead.hpp"
#include "backends/cpu/simd/tail.hpp"
#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace marquet::core::cpu::HWY_NAMESPACE {

constexpr int panel_vectors = registers / 8;

// Walks over the upcoming weights while a product runs. Each step of the sum asks for one cache line.
struct Prefetcher {
  const std::byte* next;
  int64_t step;
};

// How one step of the sum reads a row of input, if all columns take the same factor.
struct SharedFactor {
  static constexpr bool has_single_steps = false, prefetches = true;
  HWY_INLINE SharedFactor(Stretch /*stretch*/, int64_t at) : at(at) {}
  HWY_INLINE Vector factor(const std::byte* row, int /*vector*/) const { return broadcast(row + at); }
  int64_t at;
};

template <int vectors>
HWY_INLINE Vector load_part(const float* row, int vector, int64_t last_lanes) {
  return vector + 1 < vectors ? load(row + vector * lanes) : load_some(row + vector * lanes, last_lanes);
}

#define EACH_SUM MARQUET_UNROLL for (int r = 0; r < rows; ++r) MARQUET_UNROLL for (int v = 0; v < vectors; ++v)

template <class Lane, int rows, int vectors>
HWY_INLINE void add_earlier(const Product& product, int64_t first, Vector (&sums)[rows][vectors]) {
  const int64_t last_lanes = product.columns - (vectors - 1) * lanes;
  if (const Rows earlier = product.earlier; earlier.base != nullptr) {
    EACH_SUM sums[r][v] = Lane::add(sums[r][v], load_part<vectors>(earlier.row<float>(first + r), v, last_lanes));
  }
}

template <class Lane, int rows, int vectors>
HWY_INLINE void finish_block(const Product& product, int64_t first, const Rows output, Vector (&sums)[rows][vectors]) {
  const int64_t last_lanes = product.columns - (vectors - 1) * lanes;
  const Finish& finish = product.finish;
  if (const auto* bias = reinterpret_cast<const float*>(finish.bias)) {
    EACH_SUM sums[r][v] = Lane::add(sums[r][v], load_part<vectors>(bias, v, last_lanes));
  }
  if constexpr (Lane::gives_floats) {
    if (finish.residual.base != nullptr) {
      EACH_SUM sums[r][v] += load_part<vectors>(finish.residual.row<float>(first + r), v, last_lanes);
    }
    if (finish.is_gated) {
      EACH_SUM sums[r][v] = gated(sums[r][v], finish);
    } else if (finish.clamps) {
      EACH_SUM sums[r][v] = clamped(sums[r][v], finish);
    }
  }
  const int64_t stored_lanes = product.tail != nullptr ? lanes : last_lanes;
  MARQUET_UNROLL for (int r = 0; r < rows; ++r) {
    auto* const row = output.row<float>(r);
    MARQUET_UNROLL for (int v = 0; v + 1 < vectors; ++v) store(sums[r][v], row + v * lanes);
    store_some(sums[r][vectors - 1], row + (vectors - 1) * lanes, stored_lanes);
  }
}

template <class Lane, int rows, int vectors>
void multiply_block(const Product& product, int64_t first, Rows output, Prefetcher& prefetcher) {
  Vector sums[rows][vectors];
  EACH_SUM sums[r][v] = splat(0);
  const std::byte* input[rows];
  MARQUET_UNROLL for (int r = 0; r < rows; ++r) input[r] = product.input.row<std::byte>(first + r);
  const std::byte* weights = product.weights;
  const std::byte* upcoming = prefetcher.next;
  const int64_t pitch = product.pitch, upcoming_step = prefetcher.step;
  for (const Stretch stretch : product.stretches) {
    int64_t at = stretch.first;
    do {
      Vector panel[vectors];
      MARQUET_UNROLL for (int v = 0; v < vectors; ++v) panel[v] = load(weights + v * vector_bytes);
      weights += pitch;
      if constexpr (Lane::prefetches && vectors > 1) {  // With one vector, loads already bound the speed.
        __builtin_prefetch(upcoming, 0, 2);
        upcoming += upcoming_step;
      }
      const Lane lane(stretch, at);
      EACH_SUM sums[r][v] = Lane::multiply_add(lane.factor(input[r], v), panel[v], sums[r][v]);
      at += 4;
    } while (!Lane::has_single_steps && at != stretch.last);
  }
  prefetcher.next = upcoming;
  add_earlier<Lane>(product, first, sums);
  finish_block<Lane>(product, first, output, sums);
}

#undef EACH_SUM

// The blocks of a product whose steps are all alike.
template <class Lane>
struct Blocks {
  // Sums take three quarters of the vector registers. Each row also takes a general register for its address.
  static constexpr int most_rows(int vectors) { return lanes == 1 ? 2 : std::min(8, registers * 3 / 4 / vectors); }
  template <int rows, int vectors>
  static constexpr auto block = multiply_block<Lane, rows, vectors>;
};

using BlockKernel = void (*)(const Product&, int64_t, Rows, Prefetcher&);

template <class Family, int vectors, int... rows>
constexpr std::array<BlockKernel, 8> blocks_of_width(std::integer_sequence<int, rows...> /*unused*/) {
  return {Family::template block<rows + 1, vectors>...};
}
template <class Family, int... vectors>
constexpr std::array<std::array<BlockKernel, 8>, panel_vectors> blocks(
    std::integer_sequence<int, vectors...> /*unused*/) {
  return {blocks_of_width<Family, vectors + 1>(std::make_integer_sequence<int, Family::most_rows(vectors + 1)>())...};
}

// For a block of each width, whose rows follow one another.
constexpr auto dense_offsets = [] {
  std::array<std::array<int64_t, 8>, panel_vectors> offsets{};
  for (int vectors = 1; vectors <= panel_vectors; ++vectors) {
    for (int row = 0; row < 8; ++row) offsets[vectors - 1][row] = vector_bytes * vectors * row;
  }
  return offsets;
}();

template <class Lane, class Family = Blocks<Lane>>
void multiply(const Product& product) {
  static constexpr auto kernels = blocks<Family>(std::make_integer_sequence<int, panel_vectors>());
  const int vectors = static_cast<int>((product.columns + lanes - 1) / lanes);
  // The blocks differ by one row at most, since a short one would be held up by the latency of its sums.
  const int rows = static_cast<int>(product.rows);
  const int count = (rows + Family::most_rows(vectors) - 1) / Family::most_rows(vectors);
  const int height = rows / count, taller = rows % count;

  Prefetcher prefetcher{product.weights, 0};
  if (!product.upcoming.empty()) {
    int64_t steps = 0;
    for (const Stretch stretch : product.stretches) steps += (stretch.last - stretch.first) / 4 * count;
    prefetcher = {product.upcoming.data(), std::min<int64_t>(64, (product.upcoming.size() + steps - 1) / steps)};
  }
  alignas(64) std::byte sums[registers * vector_bytes];
  for (int block = 0, first = 0; block < count; ++block) {
    const int size = height + (block < taller ? 1 : 0);
    if (product.lookahead != nullptr) product.lookahead->advance(size);
    if (product.prefetches_finish) prefetch_finish(product, first, size);
    if (product.tail == nullptr) {
      kernels[vectors - 1][size - 1](product, first, {product.output.base, product.output.offsets + first}, prefetcher);
    } else {
      kernels[vectors - 1][size - 1](product, first, {sums, dense_offsets[vectors - 1].data()}, prefetcher);
      product.tail->run(product, {sums, vectors * vector_bytes}, first, size, 0, product.columns);
    }
    first += size;
  }
}

}  // namespace marquet::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
