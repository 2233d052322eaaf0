#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>

#include "backends/cuda/product.hpp"
#include "base/parallel.hpp"

namespace marquet::core::cuda {
namespace {

constexpr int64_t widest_tile = 256;
constexpr uint32_t tf32_mask = 0xFFFFE000;

float with_bits(uint32_t bits) { return std::bit_cast<float>(bits); }

// Cut rather than rounded, so that the low part has the same sign: an infinite input then gives one infinity twice.
float high_part(float value) { return with_bits(std::bit_cast<uint32_t>(value) & tf32_mask); }

float low_part(float value) {
  const float rest = value == high_part(value) ? value * 0x1p-40F : value - high_part(value);
  return with_bits((std::bit_cast<uint32_t>(rest) + 0x1000) & tf32_mask);
}

// Writes one row of weights as `Element`s: `parts` lists of the padded depth. False if one is out of range.
bool convert(const Array& weights, int64_t first, int64_t count, Type element, std::byte* high, std::byte* low) {
  if (size_of(element) == 1) {
    std::memcpy(high, weights.data.get() + first, count);
    return true;
  }
  const float* values = weights.as<float>() + first;
  int misfits = 0;
  if (element == f32) {
    for (int64_t n = 0; n < count; ++n) {
      reinterpret_cast<float*>(high)[n] = high_part(values[n]);
      reinterpret_cast<float*>(low)[n] = low_part(values[n]);
      misfits += std::isfinite(values[n]) ? 0 : 1;
    }
    return misfits == 0;
  }
  for (int64_t n = 0; n < count; ++n) {
    reinterpret_cast<uint16_t*>(high)[n] = element == f16 ? to_f16_bits(values[n]) : to_bf16_bits(values[n]);
    misfits += element == f16 && std::fabs(values[n]) >= 65520 && std::isfinite(values[n]) ? 1 : 0;
  }
  return misfits == 0;
}

}  // namespace

int64_t packed_bytes(const Product& product, const Tiling& tiling) {
  const Workload& workload = product.workload;
  const Footprint footprint(workload, tiling);
  const int64_t columns = ceil_div(workload.columns, footprint.packed_columns).constant() * footprint.packed_columns;
  // The last tile may read on beyond the last column.
  return (workload.groups * columns * footprint.slabs * footprint.taps * workload.parts + widest_tile) *
         tiling.slab_bytes;
}

std::optional<Array> pack_weights(const Plan& plan, const Kernel& kernel, const Product& product,
                                  const Tiling& tiling) {
  const Array weights = plan.constant(kernel, product.weights, product.weights.type());
  const Footprint footprint(product.workload, tiling);
  const int64_t width = footprint.packed_columns;
  const int64_t columns = product.workload.columns, column_tiles = ceil_div(columns, width).constant();
  const int64_t folded_taps = product.weights.shape[3].constant(), channels = product.weights.shape[4].constant();
  const int64_t slab = tiling.slab_bytes, row_bytes = footprint.slabs * slab, tap_bytes = width * slab;
  const int parts = product.elements.parts();

  Array packed = Array::allocate(u8, {packed_bytes(product, tiling)});
  std::memset(packed.data.get() + packed.bytes() - widest_tile * slab, 0, widest_tile * slab);
  // Each task takes a fragment of 16 columns.
  std::atomic<bool> fits = true;
  const int64_t rows_at_once = 16 * footprint.taps;
  parallel_for(product.workload.groups * column_tiles * width / 16, [&](int64_t task) {
    std::vector<std::byte> row(2 * row_bytes);
    for (int64_t number = task * rows_at_once; number < (task + 1) * rows_at_once; ++number) {
      const int64_t tap = number % footprint.taps, place = number / footprint.taps % width;
      const int64_t tile = number / footprint.taps / width;
      const int64_t column = tile % column_tiles * width + column_in_row(place, footprint.lane_columns);
      const int64_t first = ((tile / column_tiles * columns + column) * footprint.taps + tap) * folded_taps * channels;
      if (column >= columns) std::ranges::fill(row, std::byte{});
      for (int64_t folded = 0; folded < folded_taps && column < columns; ++folded) {
        std::byte* high = row.data() + folded * product.tap_depth.constant() * product.elements.bytes();
        if (!convert(weights, first + folded * channels, channels, product.elements.weights, high, high + row_bytes))
          fits = false;
      }
      for (int part = 0; part < parts; ++part) {
        for (int64_t step = 0; step < footprint.slabs; ++step) {
          std::byte* stage = packed.data.get() + (tile * footprint.slabs + step) * parts * footprint.taps * tap_bytes;
          for (int64_t byte = 0; byte < slab; byte += chunk_bytes) {
            const int64_t offset = (part * footprint.taps + tap) * tap_bytes + place * slab + byte;
            std::memcpy(stage + (offset ^ (offset >> 3 & (slab - chunk_bytes))),
                        &row[part * row_bytes + step * slab + byte], chunk_bytes);
          }
        }
      }
    }
  });
  if (!fits) return {};
  return packed;
}

}  // namespace marquet::core::cuda
