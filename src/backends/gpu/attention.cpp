// Attention for a tile of queries, with a running softmax over tiles of keys, so that no score reaches global memory.
#include <algorithm>

#include "backends/gpu/nest.hpp"
#include "backends/gpu/operands.hpp"
#include "backends/gpu/panel.hpp"
#include "backends/gpu/schedules.hpp"

namespace marquet::core::gpu {
namespace {

// A thread has the same rows in both products. Keys and values take turns in one piece of shared memory.
struct Tile {
  Panel query, key, weights, value;

  int threads() const { return query.owners() * key.owners(); }
  int exchange_elements() const { return query.lines * key.owners(); }
  int key_value_elements() const { return std::max(key.elements(), value.elements()); }
  int elements() const { return query.elements() + key_value_elements() + weights.elements() + exchange_elements(); }
};

Tile make_tile(const KernelSource& source, int row_owners, int own_rows, int column_owners) {
  const Attention& anchor = *source.kernel().node.as<Attention>();
  const auto rounded = [&](Expr extent, int multiple) {
    return static_cast<int>(ceil_div(source.sizes().fix(extent), multiple).constant()) * multiple;
  };
  const int rows = row_owners * own_rows, keys = column_owners * 4;
  const int depth = rounded(anchor.query.shape[2], 4), columns = rounded(anchor.value.shape[1], keys);
  return {.query = {"query", f32, rows, depth, own_rows, true},
          .key = {"key", f32, keys, depth, 4, contiguous_axis(source, anchor.key) == 2},
          .weights = {"weights", f32, rows, keys, own_rows, true},
          .value = {"value", f32, columns, keys, columns / column_owners, contiguous_axis(source, anchor.value) == 2}};
}

class AttentionWriter {
 public:
  AttentionWriter(KernelSource& source, Tile tile)
      : source_(source),
        anchor_(*source.kernel().node.as<Attention>()),
        tile_(std::move(tile)),
        each_row_(fmt::format("UNROLL for (int row = 0; row < {}; ++row)", tile_.query.own_lines)) {}

  Launch write() {
    const auto& [query, key, weights, value] = tile_;
    const Shape& domain = source_.kernel().node.domain;
    const Shape grid{domain[0], ceil_div(domain[1], query.lines)};
    const Index place = unflatten(source_.define("tile", "GROUP", product(grid)), grid);
    head_ = source_.define("head", source_.text(place[0]), grid[0]);
    first_row_ = source_.define("tile_row", source_.text(place[1]), grid[1]) * query.lines;
    thread_ = source_.define("thread", "THREAD", tile_.threads());
    row_owner_ = source_.define("row_owner", source_.text(thread_ / key.owners()), query.owners());
    column_owner_ = source_.define("column_owner", source_.text(thread_ % key.owners()), key.owners());

    source_.line("SHARED f32* const query = {};", source_.shared_array(f32, query.elements()));
    source_.line("SHARED f32* const key = {};", source_.shared_array(f32, tile_.key_value_elements()));
    source_.line("SHARED f32* const value = key;");
    source_.line("SHARED f32* const weights = {};", source_.shared_array(f32, weights.elements()));
    source_.line("SHARED f32* const exchange = {} + row_owner * {};",
                 source_.shared_array(f32, tile_.exchange_elements()), query.own_lines * key.owners());
    source_.line("f32 sums[{0}] = {{0}}, total[{1}] = {{0}}, peak[{1}];", query.own_lines * value.own_lines,
                 query.own_lines);
    source_.line("{} peak[row] = {};", each_row_, lowest_);
    source_.line("AWAIT_INPUTS();");
    write_steps();
    write_results();
    return source_.finish(
        product(grid), tile_.threads(),
        fmt::format("attention, {} queries by {} keys, {} threads", query.lines, key.lines, tile_.threads()));
  }

 private:
  // This thread's rows of the tile by its lines of `columns`.
  Points own_points(const Panel& columns, Expr first_column) const {
    Points points;
    for (int row = 0; row < tile_.query.own_lines; ++row) {
      for (int column = 0; column < columns.own_lines; ++column) {
        points.push_back({head_, first_row_ + tile_.query.line_of(row_owner_, row),
                          first_column + columns.line_of(column_owner_, column)});
      }
    }
    return points;
  }

  void multiply(const Panel& left, const Panel& right, std::string_view sums) {
    const Expr turn = source_.loop("turn", left.depth / 4, true);
    multiply_panels(source_, left, row_owner_, right, column_owner_, turn * 4, sums);
    source_.close();
  }

  void write_steps() {
    const int threads = tile_.threads(), tile_keys = tile_.key.lines;
    Staging queries(source_, tile_.query, thread_, threads), keys(source_, tile_.key, thread_, threads);
    Staging values(source_, tile_.value, thread_, threads);
    const auto load_keys = [&](Expr first) {
      keys.load(anchor_.key, [&](Expr line, Expr at) { return Index{head_, first + line, at}; });
    };
    queries.load(anchor_.query, [&](Expr line, Expr at) { return Index{head_, first_row_ + line, at}; });
    load_keys(0);
    queries.store();

    const Expr first_key = source_.loop("step", ceil_div(anchor_.key.shape[1], tile_keys)) * tile_keys;
    keys.store();
    source_.line("BARRIER();");
    values.load(anchor_.value, [&](Expr line, Expr at) { return Index{head_, line, first_key + at}; });
    source_.line("f32 products[{0}] = {{0}}, scores[{0}];", tile_.query.own_lines * 4);
    multiply(tile_.query, tile_.key, "products");
    source_.read(anchor_.score, own_points(tile_.key, first_key), in_array("scores"), {.outside = {lowest_}},
                 in_array("products"));
    share_rows(
        "maximum_f32(maximum_f32(scores[row * 4], scores[row * 4 + 1]), "
        "maximum_f32(scores[row * 4 + 2], scores[row * 4 + 3]))");
    values.store();
    load_keys(first_key + tile_keys);
    write_weights();
    source_.line("BARRIER();");
    multiply(tile_.weights, tile_.value, "sums");
    source_.line("BARRIER();");
    source_.close();
  }

  // Gives a value for each row to the row's other threads, which gather_row() then folds into a variable.
  void share_rows(std::string_view value) {
    source_.line("{} exchange[row * {} + column_owner] = {};", each_row_, tile_.key.owners(), value);
    source_.line("BARRIER();");
  }
  void gather_row(Op fold, const std::string& into) {
    source_.open(fmt::format("UNROLL for (int n = 0; n < {}; ++n)", tile_.key.owners()));
    write_fold(source_, fold, f32, into, fmt::format("exchange[row * {} + n]", tile_.key.owners()));
    source_.close();
  }

  void write_weights() {
    source_.open(each_row_);
    source_.line("f32 highest = peak[row];");
    gather_row(Op::maximum, "highest");
    // While all of a row is masked, its weights are exp(-infinity - 0).
    source_.line("const f32 centre = highest == {} ? 0.0f : highest, rescale = exp(peak[row] - centre);", lowest_);
    source_.line("peak[row] = highest;");
    source_.line("total[row] *= rescale;");
    source_.line("UNROLL for (int n = 0; n < {0}; ++n) sums[row * {0} + n] *= rescale;", tile_.value.own_lines);
    const Expr row = row_owner_ + source_.variable("row", tile_.query.own_lines) * tile_.query.owners();
    for (int column = 0; column < 4; ++column) {
      source_.line("total[row] += weights[{}] = exp(scores[row * 4 + {}] - centre);",
                   source_.text(tile_.weights.offset(row, tile_.key.line_of(column_owner_, column))), column);
    }
    source_.close();
  }

  void write_results() {
    share_rows("total[row]");
    source_.open(each_row_);
    source_.line("f32 whole = 0;");
    gather_row(Op::add, "whole");
    source_.line("const f32 scale = 1 / whole;");
    source_.line("UNROLL for (int n = row * {0}; n < row * {0} + {0}; ++n) sums[n] = {1};", tile_.value.own_lines,
                 anchor_.zero_undefined_rows ? "whole > 0 ? sums[n] * scale : 0" : "sums[n] * scale");
    source_.close();
    source_.write(own_points(tile_.value, 0), in_array("sums"));
  }

  KernelSource& source_;
  const Attention& anchor_;
  Tile tile_;
  std::string each_row_, lowest_ = literal(identity_of(Op::maximum, f32));
  Expr head_, first_row_, thread_, row_owner_, column_owner_;
};

}  // namespace

std::vector<Schedule> attention_schedules(const KernelSource& source, const Machine& machine) {
  const Shape& domain = source.kernel().node.domain;
  const int64_t heads = source.estimate(domain[0]), queries = source.estimate(domain[1]);
  // The largest tiles of which there are still enough to go round come first.
  std::vector<Schedule> filling, others;
  for (const int column_owners : {16, 8, 4}) {
    for (const auto& [row_owners, own_rows] : {std::pair{16, 4}, {16, 2}, {8, 2}, {16, 1}, {8, 1}}) {
      const Tile tile = make_tile(source, row_owners, own_rows, column_owners);
      if (tile.threads() > machine.threads || tile.elements() * 4 > machine.shared_bytes) continue;
      const int rows = tile.query.lines;
      const bool fills = rows <= 16 || (rows <= queries && heads * queries / rows >= machine.units);
      const bool is_wasteful = tile.key.lines >= 2 * source.estimate(domain[2]);
      (fills && !is_wasteful ? filling : others).emplace_back([tile](KernelSource& into) {
        return AttentionWriter(into, tile).write();
      });
    }
  }
  filling.insert(filling.end(), others.rbegin(), others.rend());
  require(!filling.empty(), "attention with heads of {} needs more than {} threads and {} bytes of local memory",
          domain[2], machine.threads, machine.shared_bytes);
  filling.resize(std::min<size_t>(filling.size(), 8));
  return filling;
}

}  // namespace marquet::core::gpu
