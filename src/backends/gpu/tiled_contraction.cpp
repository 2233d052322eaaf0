// Convolutions and matrix products as tiles of rows [n, p...] by columns [o], summed over the depth [t..., c].
#include <algorithm>
#include <cmath>
#include <map>

#include "backends/gpu/indices.hpp"
#include "backends/gpu/operands.hpp"
#include "backends/gpu/panel.hpp"
#include "backends/gpu/schedules.hpp"

namespace marquet::core::gpu {
namespace {

struct Tile {
  Panel left, right;
  int slices;  // Sets of threads that each sum a part of the depth, so that small outputs still fill the machine.

  int slice_threads() const { return left.owners() * right.owners(); }
  int threads() const { return slice_threads() * slices; }
  int sums_stride() const { return right.lines + 4; }
  // The sums pass through shared memory four of each thread's rows at a time.
  int band_rows() const { return left.owners() * 4; }
  int sums_elements() const { return slices * band_rows() * sums_stride(); }
  int panel_elements() const { return left.elements() + right.elements(); }
};

// The matrices that a contraction multiplies.
struct Product {
  explicit Product(const Node& node)
      : windows(windows_of(node)),
        weights(node.as<Contraction>()->weights),
        row_shape(part_of(node.domain, 1, node.domain.size() - 1)),
        depth_shape(part_of(weights.shape, 2, weights.shape.size())),
        groups(node.domain[0]),
        rows(product(row_shape)),
        columns(node.domain.back()),
        depth(product(depth_shape)) {}

  Operand windows, weights;
  Shape row_shape, depth_shape;
  Expr groups, rows, columns, depth;
};

class TileWriter {
 public:
  TileWriter(KernelSource& source, const Machine& machine, const Tile& tile)
      : source_(source), product_(source.kernel().node), tile_(tile) {
    const bool is_coalesced = tile.slices == 1 && !tile.right.along_depth && !stores_along_rows();
    exchanges_ = !is_coalesced && tile.sums_elements() * 4 <= machine.shared_bytes;
  }

  Launch write() {
    const auto& [left, right, slices] = tile_;
    const Shape grid{product_.groups, ceil_div(product_.columns, right.lines), ceil_div(product_.rows, left.lines)};
    const Index place = unflatten(source_.define("tile", "GROUP", product(grid)), grid);
    group_ = source_.define("group", source_.text(place[0]), grid[0]);
    first_column_ = source_.define("tile_column", source_.text(place[1]), grid[1]) * right.lines;
    first_row_ = source_.define("tile_row", source_.text(place[2]), grid[2]) * left.lines;
    thread_ = source_.define("thread", "THREAD", tile_.threads());
    // Threads form squares of four, since shared memory serves two neighbours that read one vector at no extra cost.
    const Index digits = unflatten(thread_, Shape{slices, left.owners() / 2, right.owners(), 2});
    slice_ = source_.define("slice", source_.text(digits[0]), slices);
    row_owner_ = source_.define("row_owner", source_.text(digits[1] * 2 + digits[3]), left.owners());
    column_owner_ = source_.define("column_owner", source_.text(digits[2]), right.owners());

    const std::string_view type = type_name(left.type);
    const int elements = std::max(tile_.panel_elements(), exchanges_ ? tile_.sums_elements() : 0);
    source_.line("SHARED {}* const left = {};", type, source_.shared_array(left.type, elements));
    source_.line("SHARED {}* const right = left + {};", type, left.elements());
    source_.line("{} sums[{}] = {{0}};", type, left.own_lines * right.own_lines);
    source_.line("AWAIT_INPUTS();");
    write_products();
    if (!exchanges_) write_own();
    for (int band = 0; exchanges_ && band < left.own_lines / 4; ++band) write_exchanged(band);
    return source_.finish(product(grid), tile_.threads(),
                          fmt::format("tiles of {}x{}x{}, {}x{} a thread, {} slices", left.lines, right.lines,
                                      left.depth, left.own_lines, right.own_lines, slices));
  }

 private:
  Index row_index(Expr line) const { return joined({group_}, digits_of(first_row_ + line, product_.row_shape)); }
  Index output_index(Expr row, Expr column) const { return joined(row_index(row), {first_column_ + column}); }

  void write_products() {
    const int depth = tile_.left.depth;
    const Expr steps = ceil_div(product_.depth, depth);
    Staging left(source_, tile_.left, thread_, tile_.threads()), right(source_, tile_.right, thread_, tile_.threads());
    const auto load = [&](Expr step) {
      const auto window = [&](Expr at) { return digits_of(step * depth + at, product_.depth_shape); };
      right.load(product_.weights, [&](Expr line, Expr at) {
        return joined({group_, first_column_ + line}, window(at));
      });
      left.load(product_.windows, [&](Expr line, Expr at) { return joined(row_index(line), window(at)); });
    };
    // One step's loads are in flight while the step before it is multiplied.
    load(0);
    source_.open(fmt::format("KEEP_LOOP for (idx next = 1; next <= {}; ++next)", source_.text(steps)));
    right.store();
    left.store();
    source_.line("BARRIER();");
    if (steps != 1) {
      source_.open(fmt::format("if (next < {})", source_.text(steps)));
      load(source_.variable("next", steps));
      source_.close();
    }
    write_turns();
    source_.line("BARRIER();");
    source_.close();
  }

  // A turn covers four depths. They are unrolled only as far as an instruction cache holds.
  void write_turns() {
    const auto& [left, right, slices] = tile_;
    const int turns = left.depth / 4 / slices, unrolled = std::min(turns, 256 / (left.own_lines * right.own_lines));
    source_.open(fmt::format("KEEP_LOOP for (idx lap = 0; lap < {}; ++lap)", turns / unrolled));
    const Expr turn = source_.variable("lap", turns / unrolled) * unrolled + source_.loop("turn", unrolled, true);
    multiply_panels(source_, left, row_owner_, right, column_owner_, (turn * slices + slice_) * 4, "sums");
    source_.close();
    source_.close();
  }

  void write_own() {
    Points points;
    for (int row = 0; row < tile_.left.own_lines; ++row) {
      for (int column = 0; column < tile_.right.own_lines; ++column) {
        points.push_back(output_index(tile_.left.line_of(row_owner_, row), tile_.right.line_of(column_owner_, column)));
      }
    }
    source_.write(points, in_array("sums"));
  }

  // The slices' sums meet in shared memory, from which threads take runs along the output's contiguous axis.
  void write_exchanged(int band) {
    const auto& [left, right, slices] = tile_;
    const int rows = tile_.band_rows();
    const auto offset = [&](Expr slice, Expr row, Expr column) {
      return (slice * rows + row) * tile_.sums_stride() + column;
    };
    if (band > 0) source_.line("BARRIER();");
    for (int number = 0; number < 4 * right.own_lines; number += right.along_depth ? 1 : 4) {
      const Expr at = offset(slice_, left.line_of(row_owner_, number / right.own_lines),
                             right.line_of(column_owner_, number % right.own_lines));
      const int sum = band * 4 * right.own_lines + number;
      right.along_depth ? source_.line("left[{}] = sums[{}];", source_.text(at), sum)
                        : store_four(source_, left.type, "left", at, "sums", sum);
    }
    source_.line("BARRIER();");

    const int runs = rows * right.lines / 4, threads = tile_.threads();
    const Expr round = source_.loop("round", (runs + threads - 1) / threads, true);
    source_.line("if (round * {} + thread >= {}) break;", threads, runs);
    const Expr run = source_.define("run", source_.text(round * threads + thread_), runs);
    const Points places = stores_along_rows() ? along({{run % rows, run / rows * 4}}, 1, 4)
                                              : along({{run / (right.lines / 4), run % (right.lines / 4) * 4}}, 1, 4);
    Points points;
    for (const Index& place : places) points.push_back(output_index(place[0] + band * rows, place[1]));
    const auto finish_write = source_.start_write(points, in_array("total"));
    source_.line("{} total[4] = {{0}};", type_name(left.type));
    const Expr part = source_.loop("part", slices, true);
    source_.line("const {0} four = *(SHARED const {0}*)&left[{1}];", left.type == f32 ? "float4" : "int4",
                 source_.text(offset(part, places[0][0], places[0][1])));
    for (int lane = 0; lane < 4; ++lane) source_.line("total[{}] += four.{};", lane, "xyzw"[lane]);
    source_.close();
    finish_write();
    source_.close();
  }

  bool stores_along_rows() const {
    const Node& node = source_.kernel().node;
    const auto store = std::ranges::find(node.epilogue.code, Op::store, &Instruction::op);
    return nearest_axis(*store, node.domain, source_.sizes().examples()) + 1 != std::ssize(node.domain);
  }

  KernelSource& source_;
  Product product_;
  Tile tile_;
  bool exchanges_;
  Expr group_, first_row_, first_column_, thread_, slice_, row_owner_, column_owner_;
};

struct Extents {
  double groups, rows, columns, depth;
};

// Cycles on a unit that issues four warps' instructions in each, fitted to an H100. It only has to rank tiles.
double cycles(const Tile& tile, const Extents& extents, const Machine& machine) {
  constexpr double load_latency = 1500, barriers = 550, start_and_end = 2600;
  const auto& [left, right, slices] = tile;
  const double tiles = extents.groups * std::ceil(extents.rows / left.lines) * std::ceil(extents.columns / right.lines);
  const double own = left.own_lines * right.own_lines, staged = (left.lines + right.lines) * left.depth;
  const double registers = 24 + own + 3 * (left.own_lines + right.own_lines) + staged / tile.threads();
  const double share = std::ceil(tiles / machine.units);
  const double resident = std::clamp(std::floor(65536 / registers / tile.threads()), 1.0, share);

  const double warps = resident * tile.threads() / 32, turns = left.depth / 4.0 / slices;
  const double arithmetic = std::ceil(warps / 4) * turns * own * 4;
  const double conflicts = tile.slice_threads() % 16 == 0 && right.owners() % 2 == 0 ? 1 : 2.5;
  const double shared = warps * turns * (left.own_lines + right.own_lines) * 2 * conflicts + resident * staged / 12;
  const double cache_lines = left.lines * std::ceil(left.depth / 32.0) + left.depth * std::ceil(right.lines / 32.0);
  // The more warps there are, the more of their reads of shared memory hide behind arithmetic.
  const double busy = arithmetic + shared * (0.05 + 3.2 / warps) + 1.3 * resident * cache_lines + barriers;
  const double steps = std::ceil(extents.depth / left.depth), ending = slices * left.lines * right.lines / 50.0;
  return share / resident * (steps * std::max(busy, load_latency) + resident * ending + start_and_end);
}

// The deepest panels that fit, and that the threads can stage in a few registers each.
std::optional<Tile> deepest(Tile tile, const Extents& extents, const Machine& machine) {
  if (tile.slices > 1 && tile.sums_elements() * 4 > machine.shared_bytes) return {};
  std::optional<Tile> best;
  double least = HUGE_VAL;
  constexpr int most_staged = 32;
  for (int depth = std::max(8, 4 * tile.slices); depth <= 32 * tile.slices; depth *= 2) {
    tile.left.depth = tile.right.depth = depth;
    if (tile.panel_elements() * 4 > machine.shared_bytes) break;
    if ((tile.left.lines + tile.right.lines) * depth > most_staged * tile.threads()) break;
    if (const double time = cycles(tile, extents, machine); time < least) {
      least = time;
      best = tile;
    }
  }
  return best;
}

}  // namespace

std::vector<Schedule> tiled_contractions(const KernelSource& source, const Machine& machine) {
  const Node& node = source.kernel().node;
  const Type type = node.as<Contraction>()->result_type();
  if (type != f32 && type != i32) return {};
  const Product product(node);
  const auto size = [&](Expr extent) { return static_cast<double>(source.estimate(extent)); };
  const Extents extents{size(product.groups), size(product.rows), size(product.columns), size(product.depth)};
  const auto is_along_depth = [&](const Operand& operand) {
    return contiguous_axis(source, operand) + 1 == std::ssize(operand.shape);
  };
  const bool left_along = is_along_depth(product.windows), right_along = is_along_depth(product.weights);

  std::multimap<double, Tile> ranked;
  for (const int rows : {16, 32, 48, 64, 96, 128, 256}) {
    for (const int columns : {4, 8, 16, 24, 32, 48, 64, 72, 80, 96, 128}) {
      for (const auto& [own_rows, own_columns] : {std::pair{4, 4}, {8, 4}, {8, 8}}) {
        Tile tile{.left = {"left", type, rows, 0, own_rows, left_along},
                  .right = {"right", type, columns, 0, own_columns, right_along}};
        if (columns % own_columns != 0) continue;
        for (tile.slices = 1; tile.slices <= 32 && tile.threads() <= std::min(machine.threads, 256); tile.slices *= 2) {
          if (tile.threads() % 32 != 0 || tile.threads() < std::min(machine.threads, 64)) continue;
          if (const auto best = deepest(tile, extents, machine)) ranked.emplace(cycles(*best, extents, machine), *best);
        }
      }
    }
  }
  std::vector<Schedule> schedules;
  for (const auto& [time, tile] : ranked) {
    if (schedules.size() == 12) break;
    schedules.emplace_back(
        [machine, tile = tile](KernelSource& into) { return TileWriter(into, machine, tile).write(); });
  }
  return schedules;
}

}  // namespace marquet::core::gpu
