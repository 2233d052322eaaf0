#include "backends/cpu/simd/amx.hpp"

#if defined(__x86_64__)
#include <algorithm>
#include <array>

#include "backends/cpu/simd/tail.hpp"

namespace marquet::core::cpu {
namespace {

// Tiles 0 to 3 hold a 2 x 2 block of sums, 4 and 5 the input, and 6 and 7 the weights. All are 16 rows of 64 bytes.
void configure_tiles() {
  struct alignas(64) Configuration {
    std::array<uint8_t, 16> palette{1};
    std::array<uint16_t, 16> row_bytes{64, 64, 64, 64, 64, 64, 64, 64};
    std::array<uint8_t, 16> rows{16, 16, 16, 16, 16, 16, 16, 16};
    bool operator==(const Configuration&) const = default;
  };
  static constexpr Configuration wanted;
  // Loading is slow, but another library on this thread may have loaded its own since the last product.
  Configuration current;
  asm volatile("sttilecfg %0" : "=m"(current));
  if (current != wanted) asm volatile("ldtilecfg %0" ::"m"(wanted));
}

// What is streamed does not push the rest out of the first cache.
template <int tile, bool is_streamed = false>
void load_tile(const std::byte* from, int64_t pitch) {
  if constexpr (is_streamed) {
    asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(pitch), "i"(tile) : "memory");
  } else {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(pitch), "i"(tile) : "memory");
  }
}

template <int tile>
void store_tile(std::byte* to, int64_t pitch) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"(pitch), "i"(tile) : "memory");
}

// A bias is a tile whose rows are all the same.
template <int tile>
void start_tile(const std::byte* bias) {
  if (bias != nullptr) return load_tile<tile>(bias, 0);
  asm volatile("tilezero %%tmm%c0" ::"i"(tile));
}

template <bool bytes, int sums>
void multiply_tiles() {
  if constexpr (bytes) {
    asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(sums), "i"(4 + sums / 2), "i"(6 + sums % 2));
  } else {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(sums), "i"(4 + sums / 2), "i"(6 + sums % 2));
  }
}

// The rows of input that one tile holds. Those of a convolution leave gaps, where the tile computes what is not kept.
struct Band {
  Band(const Product& product, int64_t first, int64_t pitch) : first(first), end(first) {
    const int64_t* const offsets = product.input.offsets;
    for (int64_t place = 0; place < amx_rows && end < product.rows; ++place) {
      if (offsets[end] == offsets[first] + place * pitch) places[end++ - first] = static_cast<uint8_t>(place);
    }
  }

  void finish(const Product& product, Matrix sums, int64_t column) const {
    for (int64_t row = first, count = 0; row < end; row += count) {
      const uint8_t* const place = &places[row - first];
      for (count = 1; row + count < end && place[count] == place[0] + count;) ++count;
      product.tail->run(product, {sums.row<std::byte>(*place), sums.pitch}, row, count, column,
                        std::min<int64_t>(32, product.columns - column));
    }
  }

  int64_t first, end;
  std::array<uint8_t, amx_rows> places{};
};

template <bool bytes>
void multiply(const Product& product) {
  configure_tiles();
  constexpr int64_t sum_pitch = 128;
  alignas(64) std::byte upper_sums[amx_rows * sum_pitch], lower_sums[amx_rows * sum_pitch];
  const int64_t pitch = product.rows > 1 ? product.input.offsets[1] - product.input.offsets[0] : 0;
  int64_t steps = 0;
  for (const Stretch stretch : product.stretches) steps += (stretch.last - stretch.first) / 64;
  steps *= (product.rows + 31) / 32 * ((product.columns + 31) / 32);
  const auto upcoming_bytes = static_cast<int64_t>(product.upcoming.size());
  constexpr int64_t most_lines = 16;
  const int64_t lines_per_step = std::min(most_lines, (upcoming_bytes / 64 + steps - 1) / steps);
  int64_t prefetched = 0;

  for (int64_t row = 0; row < product.rows;) {
    const Band upper(product, row, pitch), lower(product, upper.end, pitch);
    const bool tall = lower.end > lower.first;
    if (product.lookahead != nullptr) product.lookahead->advance(lower.end - row);
    if (product.prefetches_finish) prefetch_finish(product, row, lower.end - row);
    const auto* const upper_input = product.input.row<std::byte>(row);
    const auto* const lower_input = product.input.row<std::byte>(tall ? lower.first : row);
    for (int64_t column = 0; column < product.columns; column += 32) {
      const bool wide = column + 16 < product.columns;
      const std::byte* const bias = product.finish.bias != nullptr ? product.finish.bias + column * 4 : nullptr;
      const std::byte* const right_bias = bias != nullptr && wide ? bias + 64 : nullptr;
      start_tile<0>(bias);
      start_tile<1>(right_bias);
      start_tile<2>(bias);
      start_tile<3>(right_bias);
      const std::byte* weights = product.weights + column * 4;
      for (const Stretch stretch : product.stretches) {
        for (int64_t at = stretch.first; at < stretch.last; at += 64, weights += 16 * product.pitch) {
          load_tile<4>(upper_input + at, pitch);
          load_tile<6, true>(weights, product.pitch);
          multiply_tiles<bytes, 0>();
          if (wide) load_tile<7, true>(weights + 64, product.pitch);
          if (wide) multiply_tiles<bytes, 1>();
          if (tall) load_tile<5>(lower_input + at, pitch);
          if (tall) multiply_tiles<bytes, 2>();
          if (tall && wide) multiply_tiles<bytes, 3>();
          const int64_t until = std::min(upcoming_bytes, prefetched + lines_per_step * 64);
          for (; prefetched < until; prefetched += 64) __builtin_prefetch(product.upcoming.data() + prefetched, 0, 2);
        }
      }
      store_tile<0>(upper_sums, sum_pitch);
      if (wide) store_tile<1>(upper_sums + 64, sum_pitch);
      if (tall) store_tile<2>(lower_sums, sum_pitch);
      if (tall && wide) store_tile<3>(lower_sums + 64, sum_pitch);
      upper.finish(product, {upper_sums, sum_pitch}, column);
      lower.finish(product, {lower_sums, sum_pitch}, column);
    }
    row = lower.end;
  }
}

}  // namespace

void multiply_bf16_tiles(const Product& product) { multiply<false>(product); }
void multiply_byte_tiles(const Product& product) { multiply<true>(product); }

}  // namespace marquet::core::cpu
#endif
