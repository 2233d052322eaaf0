#pragma once

#include <cstdint>

namespace marquet::core {

// What a device can do and what it prefers. Back ends fill it in, and passes read it.
struct Target {
  bool optimizes = true;  // The reference back end runs the graph as it was written.
  bool has_f64 = true;
  bool stores_narrow = false;    // Whether the `precision` option narrows stored values as well as products.
  int64_t largest_head = 0;      // Of the Attention anchors it takes. 0 means none.
  bool multiplies_fp8 = false;   // Whether its contractions take the codes of f8e4m3fn.
  int prologue_arithmetic = 0;   // The most arithmetic worth repeating on a contraction's input loads.
  bool merges_siblings = false;  // Whether products take in their siblings, and maps of their parts, to save launches.
  bool gathers_rows = false;     // Whether it gathers whole rows much faster than single elements.
  int64_t product_lanes = 1;     // A contraction takes as long for any number of outputs up to this.
  int64_t parallel_points = 1;   // Independent points needed to fill it. Reductions with fewer are split in two.
  int64_t longest_strided_row = 255;  // Of those that it normalises in one kernel though neighbours lie in other rows.
  int64_t longest_normalized_depth = 0;  // Of the products of one row that can normalise it themselves.
  bool wants_short_rows = false;         // Whether a sort, a scan or an update is slow unless it has many short rows.
  bool wants_shallow_tiles = false;      // Whether a deep product is slow unless each unit has several tiles of it.
  bool compiles_buckets = false;         // Whether a free size of 1 gets kernels of its own in any case.
  int64_t row_alignment_bytes = 1;  // Rows that contractions read start on a multiple of this, where the plan is free.
};

}  // namespace marquet::core
