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

template <int tile>
void load_tile(const std::byte* from, int64_t pitch) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(pitch), "i"(tile) : "memory");
}

template <int tile>
void store_tile(std::byte* to, int64_t pitch) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"(pitch), "i"(tile) : "memory");
}

template <int tile>
void start_tile(const std::byte* earlier, int64_t pitch) {
  if (earlier != nullptr) return load_tile<tile>(earlier, pitch);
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

int64_t spacing(const Rows& rows) { return rows.offsets[1] - rows.offsets[0]; }

template <bool bytes>
void multiply(const Product& product) {
  configure_tiles();
  const Stretch stretch = product.stretches[0];
  const int64_t input_pitch = product.rows > 1 ? spacing(product.input) : 0;
  const auto pitch_of = [&](const Rows& rows) { return product.rows > 1 ? spacing(rows) : product.pitch; };
  constexpr int64_t block_pitch = 128;
  alignas(64) std::byte block[2 * amx_rows * block_pitch];
  const int64_t output_pitch = product.tail != nullptr ? block_pitch : pitch_of(product.output);
  const bool resumes = product.earlier.base != nullptr;
  const std::byte* const bias = product.finish.bias;
  const int64_t steps =
      (product.rows + 31) / 32 * ((product.columns + 31) / 32) * ((stretch.last - stretch.first) / 64);
  const auto upcoming_bytes = static_cast<int64_t>(product.upcoming.size());
  const int64_t lines_per_step = (upcoming_bytes / 64 + steps - 1) / steps;
  int64_t prefetched = 0;

  for (int64_t row = 0; row < product.rows; row += 2 * amx_rows) {
    if (product.lookahead != nullptr) product.lookahead->advance(2 * amx_rows);
    const int64_t rows = std::min(2 * amx_rows, product.rows - row);
    if (product.prefetches_finish) prefetch_finish(product, row, rows);
    for (int64_t column = 0; column < product.columns; column += 32) {
      const bool tall = row + amx_rows < product.rows, wide = column + 16 < product.columns;
      std::byte* const upper = product.tail != nullptr ? block : product.output.row<std::byte>(row) + column * 4;
      std::byte* const lower = upper + amx_rows * output_pitch;
      // A bias is a tile whose rows are all the same.
      const std::byte* const start = resumes           ? product.earlier.row<std::byte>(row) + column * 4
                                     : bias != nullptr ? bias + column * 4
                                                       : nullptr;
      const int64_t start_pitch = resumes ? pitch_of(product.earlier) : 0;
      const auto part = [&](bool exists, int64_t offset) {
        return exists && start != nullptr ? start + offset : nullptr;
      };
      start_tile<0>(start, start_pitch);
      start_tile<1>(part(wide, 64), start_pitch);
      start_tile<2>(part(tall, amx_rows * start_pitch), start_pitch);
      start_tile<3>(part(tall && wide, amx_rows * start_pitch + 64), start_pitch);
      const std::byte* weights = product.weights + column * 4;
      for (int64_t at = stretch.first; at < stretch.last; at += 64, weights += 16 * product.pitch) {
        const std::byte* const input = product.input.row<std::byte>(row) + at;
        load_tile<4>(input, input_pitch);
        load_tile<6>(weights, product.pitch);
        multiply_tiles<bytes, 0>();
        if (wide) load_tile<7>(weights + 64, product.pitch);
        if (wide) multiply_tiles<bytes, 1>();
        if (tall) load_tile<5>(input + amx_rows * input_pitch, input_pitch);
        if (tall) multiply_tiles<bytes, 2>();
        if (tall && wide) multiply_tiles<bytes, 3>();
        const int64_t until = std::min(upcoming_bytes, prefetched + lines_per_step * 64);
        for (; prefetched < until; prefetched += 64) __builtin_prefetch(product.upcoming.data() + prefetched, 0, 2);
      }
      store_tile<0>(upper, output_pitch);
      if (wide) store_tile<1>(upper + 64, output_pitch);
      if (tall) store_tile<2>(lower, output_pitch);
      if (tall && wide) store_tile<3>(lower + 64, output_pitch);
      if (product.tail != nullptr)
        product.tail->run(product, {block, block_pitch}, row, rows, column,
                          std::min<int64_t>(32, product.columns - column));
    }
  }
}

}  // namespace

void multiply_bf16_tiles(const Product& product) { multiply<false>(product); }
void multiply_byte_tiles(const Product& product) { multiply<true>(product); }

}  // namespace marquet::core::cpu
#endif
