#include "backends/cuda/tile.hpp"

#include "backends/gpu/indices.hpp"

namespace marquet::core::cuda {
namespace {

Shape tiles_along(const Product& product, const Tiling& tiling) {
  Shape counts;
  for (size_t axis = 0; axis < tiling.tile.size(); ++axis)
    counts.push_back(ceil_div(product.rows[axis], tiling.tile[axis]));
  return counts;
}

}  // namespace

Tile::Tile(gpu::KernelSource& source, const Product& product, const Tiling& tiling, const std::string& prefix,
           std::string_view number)
    : source(source),
      product(product),
      tiling(tiling),
      footprint(product.workload, tiling),
      threads(footprint.threads),
      thread(source.variable("thread", threads)) {
  const auto define = [&](std::string_view name, Expr value, Expr extent) {
    return source.define(fmt::format("{}{}", prefix, name), source.text(value), extent);
  };
  const Shape counts = tiles_along(product, tiling);
  row_tiles = core::product(counts);
  const Expr column_tiles = ceil_div(product.domain.back(), tiling.columns);
  // Blocks that run together share the larger operand.
  const bool rows_first = source.estimate(core::product(product.rows)) < product.workload.columns;
  const Expr row_sets = ceil_div(row_tiles, tiling.sharers);
  const Shape grid{product.domain[0], rows_first ? column_tiles : row_sets, rows_first ? row_sets : column_tiles,
                   tiling.sharers, tiling.split};
  const Index place = unflatten(source.define(prefix + "number", number, core::product(grid)), grid);
  group = define("group", place[0], grid[0]);
  column_tile = define("column_tile", place[rows_first ? 1 : 2], column_tiles);
  rank = define("rank", place[4], tiling.split);
  row_tile = place[rows_first ? 2 : 1] * tiling.sharers + place[3];
  exists = gpu::guards_of({row_tile}, {row_tiles});
  if (!exists.empty()) row_tile = define("row_tile", min(row_tile, row_tiles - 1), row_tiles);
  const Index tiles = unflatten(row_tile, counts);
  for (size_t axis = 0; axis < tiles.size(); ++axis) {
    origin.push_back(define(fmt::format("tile_{}", axis), tiles[axis], counts[axis]) * tiling.tile[axis]);
  }
}

Expr Tile::count(const Product& product, const Tiling& tiling) {
  return product.domain[0] * ceil_div(core::product(tiles_along(product, tiling)), tiling.sharers) * tiling.sharers *
         ceil_div(product.domain.back(), tiling.columns) * tiling.split;
}

Shape Tile::blocks_along(const Tiling& tiling) {
  Integers counts = block_shape(tiling.tile.size());
  for (size_t axis = 0; axis < counts.size(); ++axis) counts[axis] = tiling.tile[axis] / counts[axis];
  return to_shape(counts);
}

Index Tile::point_at(Expr row, Expr column) const {
  const Shape block = to_shape(block_shape(origin.size()));
  const Index which = gpu::digits_of(row / block_rows, blocks_along(tiling)),
              within = unflatten(row % block_rows, block);
  Index position = origin;
  for (size_t axis = 0; axis < origin.size(); ++axis) {
    position[axis] = position[axis] + (origin.size() == 1 ? row : which[axis] * block[axis] + within[axis]);
  }
  return joined(product.domain_point(group, position), {column_tile * tiling.columns + column});
}

}  // namespace marquet::core::cuda
