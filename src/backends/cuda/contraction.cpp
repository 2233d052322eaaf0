#include <algorithm>
#include <embedded/cuda_templates.hpp>

#include "backends/cuda/product.hpp"
#include "backends/cuda/staging.hpp"
#include "backends/gpu/indices.hpp"

namespace marquet::core::cuda {
namespace {

// A thread has the epilogue's loads for so many results in flight.
constexpr int results_at_once = 32;

class ContractionWriter {
 public:
  ContractionWriter(gpu::KernelSource& source, const Product& product, const Tiling& tiling, const Hardware& hardware)
      : source_(source),
        product_(product),
        tiling_(tiling),
        hardware_(hardware),
        footprint_(product.workload, tiling),
        tile_(to_shape(tiling.tile)),
        slabs_(ceil_div(product.depth * product.elements.bytes(), tiling.slab_bytes)) {
    choose_runs();
  }

  gpu::Launch write() {
    const Expr blocks = locate_tile();
    const std::string weights = product_.workload.has_packed_weights ? first_weights() : "nullptr";
    source_.line("const u8* const weights = {};", weights);
    define_staging();
    source_.line("prepare_tile(weights, steps, rank);");
    source_.line("AWAIT_INPUTS();");
    source_.line("start_tile(steps, stage_operands);");
    const std::function<void()> epilogue = start_epilogue();
    source_.line("Sums sums = {{}};");
    source_.line("multiply_tile(sums, weights, steps, stage_operands);");
    source_.line("share_sums(sums, rank);");
    epilogue();

    const std::string cluster = tiling_.split > 1 ? fmt::format("__cluster_dims__({}, 1, 1) ", tiling_.split) : "";
    gpu::Launch launch =
        source_.launch(fmt::format("{}{}{}\nextern \"C\" __global__ void {}__launch_bounds__({}, {}) {}({}) {{\n{}}}\n",
                                   product_.elements.tiles_source(), definitions(), embedded::contraction_cuh, cluster,
                                   footprint_.threads, occupancy(product_.workload, tiling_, hardware_),
                                   gpu::entry_point, source_.parameters(), source_.take_lines()),
                       {blocks}, footprint_.threads);
    launch.dynamic_shared_bytes = footprint_.shared_bytes;
    launch.schedule = "tensor cores, " + describe(product_.workload, tiling_);
    return launch;
  }

 private:
  Expr define(const std::string& name, Expr value, Expr extent) {
    return source_.define(name, source_.text(value), extent);
  }

  // Blocks that run together share the larger operand. Gives the number of blocks.
  Expr locate_tile() {
    Shape counts;
    for (size_t axis = 0; axis < tile_.size(); ++axis) counts.push_back(ceil_div(product_.rows[axis], tile_[axis]));
    column_tiles_ = ceil_div(product_.domain.back(), tiling_.columns);
    const bool rows_first = source_.estimate(product(product_.rows)) < product_.workload.columns;
    const Shape grid{product_.domain[0], rows_first ? column_tiles_ : product(counts),
                     rows_first ? product(counts) : column_tiles_, tiling_.split};
    const Index place = unflatten(source_.define("block", "GROUP", product(grid)), grid);
    thread_ = source_.define("thread", "THREAD", footprint_.threads);
    group_ = define("group", place[0], grid[0]);
    column_tile_ = define("column_tile", place[rows_first ? 1 : 2], column_tiles_);
    rank_ = define("rank", place[3], tiling_.split);
    const Index tiles = unflatten(place[rows_first ? 2 : 1], counts);
    for (size_t axis = 0; axis < tile_.size(); ++axis) {
      origin_.push_back(define(fmt::format("tile_{}", axis), tiles[axis], counts[axis]) * tile_[axis]);
    }
    const Expr steps = ceil_div(slabs_, tiling_.split);
    first_slab_ = rank_ * steps;
    source_.line("const int steps = {};",
                 source_.text(steps * tiling_.split == slabs_ ? steps : min(steps, slabs_ - first_slab_)));
    return product(grid);
  }

  std::string first_weights() const {
    return fmt::format("a{} + (i64)({}) * weights_bytes", source_.kernel().arguments.size() - 1,
                       source_.text((group_ * column_tiles_ + column_tile_) * slabs_ + first_slab_));
  }

  // Shares out `count` rows of a slab. `point_of` gives the coordinates that lead each one.
  std::vector<Chunk> chunks_of(int64_t count, bool by_chunk, std::string_view start, Expr slab,
                               const std::function<Index(Expr row)>& point_of) {
    const int across = tiling_.slab_bytes / chunk_bytes, threads = footprint_.threads;
    // Threads that take rows one each also share the chunks of a row, if there are threads to spare.
    const int together =
        by_chunk ? across : std::clamp<int>(threads / static_cast<int>(std::bit_ceil<uint64_t>(count)), 1, across);
    const int pass = threads / together;
    const Expr first_row = by_chunk ? thread_ / together : thread_ % pass,
               first_chunk = by_chunk ? thread_ % together : thread_ / pass;
    std::vector<Chunk> chunks;
    for (int64_t passed = 0; passed < count; passed += pass) {
      const Expr row = first_row + passed;
      for (int skipped = 0; skipped < across; skipped += together) {
        const Expr chunk = first_chunk + skipped, offset = first_row * tiling_.slab_bytes + chunk * chunk_bytes;
        chunks.push_back(
            {product_.chunk_at(point_of(row), slab * across + chunk),
             fmt::format("{} + swizzled({}) + {}", start, source_.text(offset), passed * tiling_.slab_bytes),
             gpu::guards_of({row}, {count})});
      }
    }
    return chunks;
  }

  void define_staging() {
    const Expr slab = source_.variable("slab", slabs_);
    std::vector<std::function<void()>> bodies;
    const auto stage = [&](const Operand& operand, Type element, const std::vector<Chunk>& chunks) {
      through_registers_ |=
          !std::ranges::all_of(chunks, [&](const Chunk& chunk) { return is_copy(source_, operand, chunk, element); });
      bodies.push_back(start_staging(source_, operand, chunks, element, slab));
    };
    stage(product_.input, product_.elements.input,
          chunks_of(footprint_.patch_slots, product_.input_is_by_chunk, "stage", slab, [&](Expr slot) {
            Index point = joined({group_}, gpu::digits_of(slot, to_shape(footprint_.patch)));
            for (size_t axis = 0; axis < origin_.size(); ++axis)
              point[axis + 1] = point[axis + 1] + origin_[axis] * product_.workload.axes[axis].stride;
            return point;
          }));
    if (!product_.workload.has_packed_weights) {
      stage(product_.weights, product_.elements.weights,
            chunks_of(tiling_.columns, product_.weights_are_by_chunk, "stage + weights_start", slab, [&](Expr row) {
              return Index{group_, column_tile_ * tiling_.columns + column_in_row(row), 0};
            }));
    }
    source_.line("const auto stage_operands = [&](int step, u32 stage) __attribute__((always_inline)) {{");
    source_.line("const idx slab = {} + step;", source_.text(first_slab_));
    for (const auto& body : bodies) body();
    source_.line("}};");
  }

  // A run of columns in one of the rows that this block owns.
  struct Run {
    Expr row, run;
    Guards needed;
    gpu::Points points;
  };

  // Neighbouring threads store neighbouring vectors, or else neighbouring rows.
  void choose_runs() {
    const Node& node = source_.kernel().node;
    const Instruction& store = *std::ranges::find(node.epilogue.code, Op::store, &Instruction::op);
    const int last = static_cast<int>(node.domain.size()) - 1;
    const Expr offset = store.index[0];
    by_column_ = gpu::nearest_axis(store, node.domain, source_.sizes().examples()) == last &&
                 stride_along(offset, last).has_value();
    const int widest = std::min(8, chunk_bytes / static_cast<int>(size_of(source_.buffer(store.source).type)));
    const int lanes = gpu::vector_lanes(store, node.domain, last, widest);
    by_column_ = by_column_ || lanes > 1;
    run_columns_ = by_column_ ? lanes : 8;
  }

  Run run_at(Expr number) const {
    const Expr runs = tiling_.columns / run_columns_, owned = footprint_.owned_rows;
    Run run{by_column_ ? number / runs : number % owned, by_column_ ? number % runs : number / owned};
    const Expr row = rank_ * owned + run.row;
    run.needed = gpu::guards_of({number, row}, {owned * runs, product(tile_)});

    const Shape block = to_shape(block_shape(tile_.size()));
    const Index which = gpu::digits_of(row / block_rows, blocks_along()), within = unflatten(row % block_rows, block);
    Index position;
    for (size_t axis = 0; axis < tile_.size(); ++axis)
      position.push_back(origin_[axis] + which[axis] * block[axis] + within[axis]);
    if (tile_.size() == 1) position = {origin_[0] + row};
    const Index point =
        joined(product_.domain_point(group_, position), {column_tile_ * tiling_.columns + run.run * run_columns_});
    run.points = gpu::along({point}, static_cast<int>(point.size()) - 1, run_columns_);
    return run;
  }

  // Writes the loads of `count` runs for each thread, which must all be needed or not together.
  std::function<void()> start_runs(Expr first, int count) {
    std::vector<Run> runs;
    gpu::Points points;
    for (int n = 0; n < count; ++n) {
      runs.push_back(run_at((first + n) * footprint_.threads + thread_));
      points.insert(points.end(), runs.back().points.begin(), runs.back().points.end());
    }
    return [this, runs, finish = source_.start_write(points, gpu::in_array("results"))] {
      source_.open(fmt::format("if ({})", source_.text(runs[0].needed)));
      source_.line("Sum results[{}];", runs.size() * run_columns_);
      for (size_t n = 0; n < runs.size(); ++n) {
        source_.line("gather_sums<{}>(results + {}, {}, {});", run_columns_, n * run_columns_,
                     source_.text(runs[n].row), source_.text(runs[n].run * run_columns_));
      }
      finish();
      source_.close();
    };
  }

  // Where registers allow, the epilogue's loads are in flight while the tile is multiplied.
  std::function<void()> start_epilogue() {
    const int all = footprint_.owned_rows * tiling_.columns / run_columns_, threads = footprint_.threads;
    const int passes = (all + threads - 1) / threads;
    const int runs_at_once = results_at_once / std::max(2, run_columns_);
    const bool is_even = all % threads == 0 && product(tile_) % tiling_.split == 0;
    if (passes <= runs_at_once && tiling_.row_blocks * tiling_.columns * product_.workload.parts <= 64) {
      std::vector<std::function<void()>> parts;
      for (int pass = 0; pass < passes; pass += is_even ? passes : 1)
        parts.push_back(start_runs(pass, is_even ? passes : 1));
      return [parts] { std::ranges::for_each(parts, [](const auto& part) { part(); }); };
    }
    int batch = is_even ? runs_at_once : 1;
    while (passes % batch != 0) --batch;
    return [this, passes, batch] {
      source_.line("_Pragma(\"unroll 1\")");
      start_runs(source_.loop("pass", passes / batch) * batch, batch)();
      source_.close();
    };
  }

  Shape blocks_along() const {
    Shape counts = to_shape(block_shape(tile_.size()));
    for (size_t axis = 0; axis < tile_.size(); ++axis) counts[axis] = tile_[axis] / counts[axis];
    return counts;
  }

  std::string slot_function(const std::string& name, const Shape& counts,
                            const std::function<int64_t(size_t axis)>& spacing) {
    Index position = unflatten(source_.variable(name, product(counts)), counts);
    for (size_t axis = 0; axis < counts.size(); ++axis) position[axis] = position[axis] * spacing(axis);
    return fmt::format("FUNCTION int {0}_slot(idx {0}) {{ return {1}; }}\n", name,
                       source_.text(flatten(position, to_shape(footprint_.patch))));
  }

  std::string definitions() {
    const std::vector<RowAxis>& axes = product_.workload.axes;
    const std::pair<std::string_view, int64_t> constants[] = {
        {"threads", footprint_.threads},
        {"warpgroups", tiling_.warpgroups},
        {"row_blocks", tiling_.row_blocks},
        {"columns", tiling_.columns},
        {"slab_bytes", tiling_.slab_bytes},
        {"stages", tiling_.stages},
        {"split", tiling_.split},
        {"parts", product_.workload.parts},
        {"taps", footprint_.taps},
        {"patch_slots", footprint_.patch_slots},
        {"line_slots", axes.size() == 1 ? 8 : footprint_.patch.back() * axes[axes.size() - 2].stride},
        {"patch_bytes", footprint_.patch_bytes},
        {"stage_bytes", footprint_.stage_bytes},
        {"reuses_stages", footprint_.reuses_stages},
        {"owned_rows", footprint_.owned_rows},
        {"sums_start", footprint_.sums_start},
        {"sums_pitch", footprint_.sums_pitch},
        {"sums_plane", footprint_.sums_plane},
        {"barriers_start", footprint_.barriers_start},
        {"has_packed_weights", product_.workload.has_packed_weights},
        {"prefetches_weights", product_.workload.has_packed_weights && footprint_.blocks <= 2 * hardware_.units &&
                                   !std::getenv("X_NO_PREFETCH")},
        {"stages_through_registers", through_registers_}};
    std::string text = fmt::format("#define HOPPER {:d}\n", hardware_.is_hopper());
    for (const auto& [name, value] : constants) text += fmt::format("constexpr int {} = {};\n", name, value);
    Shape taps;
    for (const RowAxis& axis : axes) taps.push_back(axis.taps);
    const Integers block = block_shape(axes.size());
    text += slot_function("block", blocks_along(), [&](size_t axis) { return block[axis] * axes[axis].stride; });
    text += slot_function("tap", taps, [&](size_t axis) { return axes[axis].dilation; });
    return hardware_.is_hopper() ? text + product_.elements.warpgroup_product(tiling_.columns) : text;
  }

  gpu::KernelSource& source_;
  const Product& product_;
  const Tiling& tiling_;
  const Hardware& hardware_;
  Footprint footprint_;
  Shape tile_;
  Expr slabs_, column_tiles_;
  Expr thread_, group_, column_tile_, rank_, first_slab_;
  Index origin_;
  bool through_registers_ = false, by_column_ = false;
  int run_columns_ = 1;
};

}  // namespace

gpu::Launch write_contraction(gpu::KernelSource& source, const Product& product, const Tiling& tiling,
                              const Hardware& hardware) {
  return ContractionWriter(source, product, tiling, hardware).write();
}

}  // namespace marquet::core::cuda
