#pragma once

#include "backends/cuda/elements.hpp"
#include "backends/cuda/step.hpp"
#include "backends/cuda/tiling.hpp"

namespace marquet::core::cuda {

// A contraction in the form that tiling.hpp describes. The taps along its last axes may be folded into the depth. If
// all are, the rows are one axis and it is a plain matrix product.
struct Product {
  Product(const gpu::KernelSource& source, const Elements& elements, int folded_axes, bool has_packed_weights);

  // The points of `input` or `weights` for one chunk of the depth, after the leading coordinates.
  gpu::Points chunk_at(const Index& leading, Expr chunk) const;
  // The point of the contraction's domain, less its column, for a position along each axis of the rows.
  Index domain_point(Expr group, const Index& position) const;

  Elements elements;
  Shape domain, rows;
  Operand input;    // [group, position in the input..., folded tap, channel]
  Operand weights;  // [group, column, tap, folded tap, channel]
  Expr tap_depth;   // The depth given to each folded tap: its channels, and perhaps zeros up to a whole chunk.
  Expr depth;
  // Whether neighbouring threads should take neighbouring chunks, rather than neighbouring rows.
  bool input_is_by_chunk, weights_are_by_chunk;
  Workload workload;
};

// The column of a tile that a row of its staged weights holds. This order leaves each lane with runs of adjacent sums.
template <class Number>
Number column_in_row(Number row, int lane_columns) {
  const int group = 4 * lane_columns;
  return row / group * group + row % 8 / 2 * lane_columns + row % group / 8 * 2 + row % 2;
}

// The constant weights as the stages hold them: [group, column tile, slab, part, tap, row], swizzled.
// Gives nothing if one of them does not fit the type.
std::optional<Array> pack_weights(const Plan& plan, const Kernel& kernel, const Product& product, const Tiling& tiling);
int64_t packed_bytes(const Product& product, const Tiling& tiling);

// A kernel around ring.cuh. Packed weights are the kernel's last argument.
gpu::Launch write_contraction(gpu::KernelSource& source, const Product& product, const Tiling& tiling,
                              const Hardware& hardware);

}  // namespace marquet::core::cuda
