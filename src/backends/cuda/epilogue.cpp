#include <algorithm>
#include <deque>

#include "backends/cuda/tile.hpp"

namespace marquet::core::cuda {
namespace {

using Finish = std::function<void()>;

// A thread has the epilogue's loads for so many results in flight.
constexpr int results_at_once = 32;

gpu::Points run_at(const Tile& tile, Expr row, Expr column, int columns) {
  const Index point = tile.point_at(row, column);
  return gpu::along({point}, static_cast<int>(point.size()) - 1, columns);
}

// Each lane finishes the sums that it holds: in every group of columns, a run in each of two rows. If runs cannot
// be stored as vectors, lanes first swap them for columns, so that a warp stores neighbours together.
Finish start_from_registers(const Tile& tile, bool early) {
  const int width = tile.footprint.lane_columns, groups = tile.tiling.columns / (4 * width);
  const int batches = groups * tile.tiling.row_blocks;
  const bool transposes = tile.product.workload.store_lanes < 4;
  const auto start_batch = [=, &tile](int batch) -> Finish {
    const int block = batch % tile.tiling.row_blocks, group = batch / tile.tiling.row_blocks;
    const Expr first_row =
        (tile.thread / 128 * tile.tiling.row_blocks + block) * block_rows + tile.thread / 32 % 4 * 16;
    const Expr row = tile.thread / 4 % 8, column = (tile.thread % 4 + int64_t{4} * group) * width;
    gpu::Points points;
    for (int n = 0; n < 2 * width; ++n) {
      points.push_back(tile.point_at(first_row + n / width * 8 + (transposes ? row / width * width + n % width : row),
                                     column + (transposes ? row % width : n % width)));
    }
    const Finish finish = tile.source.start_write(points, [=](int point, int) {
      return fmt::format("sums[{}][{}]", block,
                         (group * width + point % width) / 2 * 4 + point / width * 2 + point % 2);
    });
    return [=, &tile] {
      for (int half = 0; half < 2 && transposes; ++half)
        tile.source.line("transpose_run<{}>(sums[{}] + {});", width, block, 2 * (group * width + half));
      finish();
    };
  };
  const bool is_crowded = tile.tiling.row_blocks * tile.tiling.columns > 320;
  const int ahead = std::min(batches, (early ? 48 : is_crowded ? 16 : results_at_once) / (2 * width));
  std::deque<Finish> started;
  while (early && std::ssize(started) < ahead) started.push_back(start_batch(static_cast<int>(started.size())));
  return [=]() mutable {
    for (int done = 0; done < batches; ++done) {
      // The registers of finished sums take more loads.
      while (std::ssize(started) < std::min(ahead + done / 2, batches - done))
        started.push_back(start_batch(done + static_cast<int>(started.size())));
      started.front()();
      started.pop_front();
    }
  };
}

// Neighbouring threads store neighbouring vectors, or else neighbouring rows.
int run_columns(const Tile& tile) {
  return tile.product.workload.store_lanes > 0 ? tile.product.workload.store_lanes : 8;
}

// Writes the loads of `count` runs for each thread, which must all be needed or not together.
Finish start_runs(const Tile& tile, Expr first, int count) {
  gpu::KernelSource& source = tile.source;
  const int width = run_columns(tile);
  const bool by_column = tile.product.workload.store_lanes > 0;
  const Expr runs = tile.tiling.columns / width, owned = tile.footprint.owned_rows;
  gpu::Points points;
  Guards needed;
  std::vector<std::string> gathers;
  for (int n = 0; n < count; ++n) {
    const Expr number = (first + n) * tile.footprint.threads + tile.thread;
    const Expr row = by_column ? number / runs : number % owned,
               column = (by_column ? number % runs : number / owned) * width;
    needed = gpu::guards_of({number, tile.rank * owned + row}, {owned * runs, element_count(tile.tiling.tile)});
    for (const Index& point : run_at(tile, tile.rank * owned + row, column, width)) points.push_back(point);
    gathers.push_back(
        fmt::format("gather_sums<{}>(results + {}, {}, {});", width, n * width, source.text(row), source.text(column)));
  }
  return [=, &source, finish = source.start_write(points, gpu::in_array("results"))] {
    source.open(fmt::format("if ({})", source.text(needed)));
    source.line("Sum results[{}];", count * width);
    for (const std::string& gather : gathers) source.line("{}", gather);
    finish();
    source.close();
  };
}

// The sums pass through shared memory, which adds up a split depth and lets threads take them in the order of the
// output.
Finish start_from_shared_memory(const Tile& tile, bool early) {
  const Footprint& footprint = tile.footprint;
  const int all = footprint.owned_rows * tile.tiling.columns / run_columns(tile);
  const int passes = (all + footprint.threads - 1) / footprint.threads;
  const int runs_at_once = results_at_once / std::max(2, run_columns(tile));
  const bool is_even = all % footprint.threads == 0 &&
                       int64_t{footprint.owned_rows} * tile.tiling.split == element_count(tile.tiling.tile);
  int batch = is_even ? runs_at_once : 1;
  while (passes % batch != 0) --batch;
  std::vector<Finish> started;
  for (int pass = 0; early && passes <= runs_at_once && pass < passes; pass += batch)
    started.push_back(start_runs(tile, pass, batch));
  return [=, &tile] {
    tile.source.line("share_sums(sums, rank);");
    for (const Finish& finish : started) finish();
    if (!started.empty()) return;
    tile.source.line("_Pragma(\"unroll 1\")");
    start_runs(tile, tile.source.loop("pass", passes / batch) * batch, batch)();
    tile.source.close();
  };
}

}  // namespace

Finish start_epilogue(const Tile& tile, bool early) {
  return tile.footprint.shares_sums ? start_from_shared_memory(tile, early) : start_from_registers(tile, early);
}

void prefetch_for_epilogue(const Tile& tile) {
  constexpr int line_bytes = 128, sector_bytes = 32;
  gpu::KernelSource& source = tile.source;
  const Node& node = source.kernel().node;
  const int column_axis = static_cast<int>(node.domain.size()) - 1;
  for (const Instruction& load : node.epilogue.code) {
    if (load.op != Op::load || !load.guards.empty() || load.index[0].uses_data()) continue;
    if (stride_along(load.index[0], column_axis) != 1) continue;
    // What all rows share, such as a bias, is small enough for the multiprocessor's own cache.
    const bool is_shared = (load.index[0].axes() & ~(uint64_t{1} << column_axis)) == 0;
    const Expr line =
        (is_shared ? sector_bytes : line_bytes) / static_cast<int64_t>(size_of(source.buffer(load.source).type));
    const Expr lines = ceil_div(tile.tiling.columns, line), all = lines * (is_shared ? 1 : tile.footprint.owned_rows);
    for (int64_t first = 0; first < all.constant(); first += tile.threads) {
      const Expr number = tile.thread + first;
      const Index point = tile.point_at(tile.rank * tile.footprint.owned_rows + number / lines, number % lines * line);
      source.line("if ({}) {}(a{} + ({}));",
                  source.text(gpu::guards_of(joined(point, {number}), joined(node.domain, {all}))),
                  is_shared ? "prefetch_near" : "prefetch", load.source, source.text(substitute(load.index[0], point)));
    }
  }
}

}  // namespace marquet::core::cuda
