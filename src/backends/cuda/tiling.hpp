#pragma once

#include <string>

#include "backends/cuda/hardware.hpp"
#include "base/array.hpp"

// How a contraction is cut up for tensor cores. Its rows are positions along one or more axes. A thread block computes
// a tile of them, made of blocks of 64 rows, in steps that each take one slab of the depth. For a step it stages a
// patch of the input, with a slot for each position that the tile's windows cover, and each tap is the same product
// at another offset into that patch. So an element is loaded, and its prologue computed, once for all taps.
namespace marquet::core::cuda {

inline constexpr int block_rows = 64, chunk_bytes = 16;

struct RowAxis {
  int64_t extent, taps = 1, stride = 1, dilation = 1;
};

// A contraction as the numbers that decide its tiling. Symbolic sizes are estimates.
struct Workload {
  std::vector<RowAxis> axes;  // The last has a stride of 1.
  int64_t groups, columns, depth_bytes;
  bool depth_is_fixed = true, rows_are_fixed = true;
  int parts = 1;  // 2 if operands are split to give f32 products.
  bool has_packed_weights = true;
  // Instructions for each chunk of the input, and for each result.
  int staging_work = 0, epilogue_work = 0;
  int store_lanes = 8;      // Columns that are stored as one vector. 0 if neighbouring columns are stored apart.
  int64_t moved_bytes = 0;  // Of all its buffers.
};

struct Tiling {
  Integers tile;  // Rows along each axis.
  int warpgroups, row_blocks, columns, slab_bytes, stages;
  int split;           // Thread blocks in a cluster that share the depth.
  bool is_persistent;  // Whether a thread block takes many tiles.
  // Whether it also has a warpgroup that only loads, as relay.cuh describes, and how many such blocks share weights.
  bool has_loader = false;
  int sharers = 1;

  bool operator==(const Tiling&) const = default;
};

// What follows from a tiling.
struct Footprint {
  Footprint(const Workload& workload, const Tiling& tiling);

  Integers patch;  // Slots along each axis.
  int64_t taps, patch_slots, patch_bytes, weights_bytes, stage_bytes;
  int64_t slabs, steps, blocks;  // The steps are those of one thread block.
  bool reuses_stages;
  int threads, owned_rows;
  bool shares_sums;  // Whether they pass through shared memory on their way to the epilogue.
  int lane_columns;  // Adjacent sums that a lane holds.
  int64_t sums_start;
  // Packed weights lie in tiles of so many columns. If the rows are free, that is all, so that any tiling can use them.
  int64_t packed_columns;
  int64_t barriers_start, shared_bytes;
};

// The rows of a block along each axis: 8 by 8 on an image, and 64 in a line otherwise.
Integers block_shape(size_t axes);
// Thread blocks that one multiprocessor can hold.
int occupancy(const Workload& workload, const Tiling& tiling, const Hardware& hardware);
double estimated_cycles(const Workload& workload, const Tiling& tiling, const Hardware& hardware);
// All that fit the hardware and are not plainly wasteful.
std::vector<Tiling> tilings(const Workload& workload, const Hardware& hardware);
std::string describe(const Workload& workload, const Tiling& tiling);

}  // namespace marquet::core::cuda
