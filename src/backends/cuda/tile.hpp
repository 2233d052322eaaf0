#pragma once

#include "backends/cuda/product.hpp"

namespace marquet::core::cuda {

// A tile of a product, in terms of variables of the kernel being written.
struct Tile {
  // Declares the variables, with names that start with `prefix`, for the tile with the given number.
  Tile(gpu::KernelSource& source, const Product& product, const Tiling& tiling, const std::string& prefix,
       std::string_view number);

  // Tiles along the rows and columns of all groups, times the blocks that share each, and in whole clusters.
  static Expr count(const Product& product, const Tiling& tiling);
  // Blocks of 64 rows along each axis of a tile.
  static Shape blocks_along(const Tiling& tiling);
  // The point of the contraction's domain.
  Index point_at(Expr row, Expr column) const;

  gpu::KernelSource& source;
  const Product& product;
  const Tiling& tiling;
  Footprint footprint;
  int threads;  // Those that do the part being written, of which `thread` is one.
  Expr thread, group, row_tiles, row_tile, column_tile, rank;
  Guards exists;  // The last sharers may have no rows of their own, and then repeat another's.
  Index origin;
};

// Writes those of the epilogue's loads that can be in flight while the tile is multiplied, if `early`. The function
// that it returns writes the rest, which takes the results from `sums`.
std::function<void()> start_epilogue(const Tile& tile, bool early);
// Brings what the epilogue will load as far as the cache.
void prefetch_for_epilogue(const Tile& tile);

}  // namespace marquet::core::cuda
