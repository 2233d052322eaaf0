#include <algorithm>
#include <bit>
#include <embedded/cuda_templates.hpp>

#include "backends/cuda/staging.hpp"
#include "backends/cuda/tile.hpp"
#include "backends/gpu/indices.hpp"

namespace marquet::core::cuda {
namespace {

using gpu::KernelSource;

// Shares out `count` rows of a slab. `point_of` gives the coordinates that lead each one.
std::vector<Chunk> chunks_of(const Tile& tile, int64_t count, bool by_chunk, std::string_view start, Expr slab,
                             const std::function<Index(Expr row)>& point_of) {
  const int slab_bytes = tile.tiling.slab_bytes, across = slab_bytes / chunk_bytes, threads = tile.threads;
  // Threads that take rows one each also share the chunks of a row, if there are threads to spare.
  const int together =
      by_chunk ? across : std::clamp<int>(threads / static_cast<int>(std::bit_ceil<uint64_t>(count)), 1, across);
  const int pass = threads / together;
  const Expr first_row = by_chunk ? tile.thread / together : tile.thread % pass;
  const Expr first_chunk = by_chunk ? tile.thread % together : tile.thread / pass;
  std::vector<Chunk> chunks;
  for (int64_t passed = 0; passed < count; passed += pass) {
    const Expr row = first_row + passed;
    for (int skipped = 0; skipped < across; skipped += together) {
      const Expr chunk = first_chunk + skipped, offset = first_row * slab_bytes + chunk * chunk_bytes;
      chunks.push_back({tile.product.chunk_at(point_of(row), slab * across + chunk),
                        fmt::format("{} + swizzled({}) + {}", start, tile.source.text(offset), passed * slab_bytes),
                        gpu::guards_of({row}, {count})});
    }
  }
  return chunks;
}

Expr slabs_of(const Product& product, const Tiling& tiling) {
  return ceil_div(product.depth * product.elements.bytes(), tiling.slab_bytes);
}

// The address of the tile's packed weights, from a slab on.
std::string weights_of(const Tile& tile, Expr first_slab) {
  const Product& product = tile.product;
  // In rows of a slab.
  const Expr width = tile.footprint.packed_columns, tile_start = tile.column_tile * tile.tiling.columns;
  const Expr piece = tile.group * ceil_div(product.domain.back(), width) + tile_start / width;
  const Expr first_row =
      (piece * slabs_of(product, tile.tiling) + first_slab) * width * (tile.footprint.taps * product.workload.parts) +
      tile_start % width;
  return fmt::format("a{} + (i64)({}) * slab_bytes", tile.source.kernel().arguments.size() - 1,
                     tile.source.text(first_row));
}

// Declares what ring.cuh takes for a tile: `steps`, `weights` and `stage_operands`.
void declare_operands(const Tile& tile) {
  KernelSource& source = tile.source;
  const Product& product = tile.product;
  const Tiling& tiling = tile.tiling;
  const Expr slabs = slabs_of(product, tiling), steps = ceil_div(slabs, tiling.split);
  const Expr first_slab = tile.rank * steps, step = source.variable("step", steps);
  const bool is_packed = product.workload.has_packed_weights;
  source.line("const int steps = {};",
              source.text(steps * tiling.split == slabs ? steps : min(steps, slabs - first_slab)));
  source.line("const u8* const weights = {};", is_packed ? weights_of(tile, first_slab) : "nullptr");

  std::vector<std::function<void()>> bodies;
  bool only_copies = true;
  const auto stage = [&](const Operand& operand, Type element, const std::vector<Chunk>& chunks) {
    only_copies &=
        std::ranges::all_of(chunks, [&](const Chunk& chunk) { return is_copy(source, operand, chunk, element); });
    bodies.push_back(start_staging(source, operand, chunks, element, step));
  };
  stage(product.input, product.elements.input,
        chunks_of(tile, tile.footprint.patch_slots, product.input_is_by_chunk, "stage", first_slab + step,
                  [&](Expr slot) {
                    Index position = gpu::digits_of(slot, to_shape(tile.footprint.patch));
                    for (size_t axis = 0; axis < position.size(); ++axis) {
                      position[axis] = position[axis] + tile.origin[axis] * product.workload.axes[axis].stride;
                    }
                    return joined({tile.group}, position);
                  }));
  if (!is_packed) {
    stage(product.weights, product.elements.weights,
          chunks_of(tile, tiling.columns, product.weights_are_by_chunk, "stage + weights_start", first_slab + step,
                    [&](Expr row) {
                      return Index{tile.group,
                                   tile.column_tile * tiling.columns + column_in_row(row, tile.footprint.lane_columns),
                                   0};
                    }));
  }
  source.line("constexpr bool only_copies = {};", only_copies);
  source.line("const auto stage_operands = [&](idx step, u32 stage) __attribute__((always_inline)) {{");
  for (const auto& body : bodies) body();
  source.line("}};");
}

void write_one_tile(KernelSource& source, const Product& product, const Tiling& tiling) {
  const Tile tile(source, product, tiling, "", "GROUP");
  declare_operands(tile);
  source.line("Ring ring(rank);");
  source.line("ring.start_weights(weights, steps);");
  source.line("AWAIT_INPUTS();");
  source.line("ring.start_operands(steps, stage_operands);");
  const bool has_spare_registers = tiling.row_blocks * tiling.columns * product.workload.parts <= 96;
  if (!has_spare_registers) prefetch_for_epilogue(tile);
  source.line("Sums sums;");
  const std::function<void()> epilogue = start_epilogue(tile, has_spare_registers);
  source.line("ring.multiply<only_copies>(sums, weights, steps, stage_operands);");
  epilogue();
}

// The next tile's operands arrive while the one before is finished.
void write_many_tiles(KernelSource& source, const Product& product, const Tiling& tiling) {
  const std::string count = source.text(Tile::count(product, tiling));
  source.line("Ring ring(0);");
  source.line("Sums sums;");
  source.open("_Pragma(\"unroll 1\") for (idx turn = GROUP;; turn += gridDim.x)");
  const Tile tile(source, product, tiling, "", fmt::format("lesser(turn, {} - 1)", count));
  declare_operands(tile);
  source.open(fmt::format("if (turn < {})", count));
  source.line("BARRIER();");
  source.line("ring.start_weights(weights, steps);");
  source.line("if (turn == GROUP) {{ AWAIT_INPUTS(); }}");
  source.line("ring.start_operands(steps, stage_operands);");
  prefetch_for_epilogue(tile);
  source.close();
  source.open("if (turn != GROUP)");
  start_epilogue(Tile(source, product, tiling, "done_", "turn - gridDim.x"), false)();
  source.close();
  source.line("if (turn >= {}) break;", count);
  source.line("ring.multiply<only_copies>(sums, weights, steps, stage_operands);");
  source.close();
}

// The loader gives up the registers that large tiles of sums need.
void write_relay(KernelSource& source, const Product& product, const Tiling& tiling) {
  const std::string count = source.text(Tile::count(product, tiling));
  const int sums = tiling.row_blocks * tiling.columns / 2, registers = sums > 160 ? 232 : 216;
  source.line("open_relay();");
  source.open("if (__shfl_sync(~0u, THREAD, 0) >= multipliers)");
  source.line("asm volatile(\"setmaxnreg.dec.sync.aligned.u32 {};\");", 504 - 2 * registers);
  source.line("Cursor cursor(0);");
  source.open(fmt::format("_Pragma(\"unroll 1\") for (idx turn = GROUP; turn < {}; turn += gridDim.x)", count));
  Tile loaded(source, product, tiling, "", "turn");
  loaded.threads = 128;
  loaded.thread = source.define("loader", "THREAD % loaders", loaded.threads);
  declare_operands(loaded);
  source.open("if (turn == GROUP)");
  // Blocks with the same columns share out the fetching of their first weights from memory.
  source.line("if (loader == 0) prefetch_weights(weights, {}, steps, {});", source.text(loaded.row_tile),
              source.text(loaded.row_tiles));
  source.line("AWAIT_INPUTS();");
  source.close();
  prefetch_for_epilogue(loaded);
  source.line("load_tile<only_copies>(cursor, weights, steps, stage_operands);");
  source.close();
  source.line("asm volatile(\"cp.async.wait_all;\");");
  source.line("meet_sharers();");
  source.close();

  source.open("else");
  source.line("asm volatile(\"setmaxnreg.inc.sync.aligned.u32 {};\");", registers);
  source.line("AWAIT_INPUTS();");
  source.open(
      fmt::format("_Pragma(\"unroll 1\") for (idx round = own_team(), turn = GROUP + round * gridDim.x; turn < {}; "
                  "round += teams, turn += teams * gridDim.x)",
                  count));
  const Tile tile(source, product, tiling, "", "turn");
  source.line("Sums sums;");
  const std::function<void()> epilogue = start_epilogue(tile, sums <= 128);
  source.line("multiply_tile(sums, round, {}, turn + gridDim.x >= {});", source.text(slabs_of(product, tiling)), count);
  source.line("if (!({})) continue;", source.text(tile.exists));
  epilogue();
  source.close();
  source.line("meet_sharers();");
  source.close();
}

std::string definitions(KernelSource& source, const Product& product, const Tiling& tiling, const Hardware& hardware) {
  const Workload& workload = product.workload;
  const Footprint footprint(workload, tiling);
  const std::vector<RowAxis>& axes = workload.axes;
  const std::pair<std::string_view, int64_t> constants[] = {
      {"threads", footprint.threads},
      {"warpgroups", tiling.warpgroups},
      {"row_blocks", tiling.row_blocks},
      {"columns", tiling.columns},
      {"packed_columns", footprint.packed_columns},
      {"slab_bytes", tiling.slab_bytes},
      {"stages", tiling.stages},
      {"split", tiling.split},
      {"sharers", tiling.sharers},
      {"parts", workload.parts},
      {"taps", footprint.taps},
      {"line_slots", axes.size() == 1 ? 8 : footprint.patch.back() * axes[axes.size() - 2].stride},
      {"patch_bytes", footprint.patch_bytes},
      {"stage_bytes", footprint.stage_bytes},
      {"reuses_stages", footprint.reuses_stages},
      {"owned_rows", footprint.owned_rows},
      {"sums_start", footprint.sums_start},
      {"barriers_start", footprint.barriers_start},
      {"has_packed_weights", workload.has_packed_weights},
      {"reads_weights_once", workload.has_packed_weights && footprint.blocks <= int64_t{2} * hardware.units}};
  std::string text;
  for (const auto& [name, value] : constants) text += fmt::format("constexpr int {} = {};\n", name, value);

  const auto add_slot_function = [&](const std::string& name, const Shape& counts, const Integers& spacings) {
    Index position = unflatten(source.variable(name, core::product(counts)), counts);
    for (size_t axis = 0; axis < counts.size(); ++axis) position[axis] = position[axis] * spacings[axis];
    text += fmt::format("FUNCTION int {0}_slot(idx {0}) {{ return {1}; }}\n", name,
                        source.text(flatten(position, to_shape(footprint.patch))));
  };
  Shape taps;
  Integers block_spacings = block_shape(axes.size()), dilations;
  for (const RowAxis& axis : axes) {
    block_spacings[taps.size()] *= axis.stride;
    taps.push_back(axis.taps);
    dilations.push_back(axis.dilation);
  }
  add_slot_function("block", Tile::blocks_along(tiling), block_spacings);
  add_slot_function("tap", taps, dilations);
  return hardware.is_hopper() ? text + product.elements.warpgroup_product("multiply_warpgroup", tiling.columns) : text;
}

}  // namespace

gpu::Launch write_contraction(KernelSource& source, const Product& product, const Tiling& tiling,
                              const Hardware& hardware) {
  const Footprint footprint(product.workload, tiling);
  source.define("thread", tiling.has_loader ? "THREAD % threads" : "THREAD", footprint.threads);
  (tiling.has_loader ? write_relay : tiling.is_persistent ? write_many_tiles : write_one_tile)(source, product, tiling);

  const int resident = occupancy(product.workload, tiling, hardware);
  const Expr count = Tile::count(product, tiling);
  const int threads = tiling.has_loader ? 384 : footprint.threads, together = tiling.split * tiling.sharers;
  const std::string cluster = together > 1 ? fmt::format("__cluster_dims__({}, 1, 1) ", together) : "";
  gpu::Launch launch = source.launch(
      fmt::format("{}{}{}{}{}\nextern \"C\" __global__ void {}__launch_bounds__({}, {}) {}({}) {{\n{}}}\n",
                  product.elements.tiles_source(hardware.is_hopper()), definitions(source, product, tiling, hardware),
                  embedded::products_cuh, embedded::ring_cuh,
                  tiling.has_loader ? embedded::relay_cuh : embedded::sums_cuh, cluster, threads, resident,
                  gpu::entry_point, source.parameters(), source.take_lines()),
      {tiling.is_persistent ? min(count, int64_t{resident} * hardware.units / together * together) : count}, threads);
  // Persistent blocks take enough memory that no multiprocessor gets more than its share of them.
  launch.dynamic_shared_bytes =
      std::max(footprint.shared_bytes, tiling.is_persistent ? hardware.shared_bytes / (resident + 1) : 0);
  launch.schedule = "tensor cores, " + describe(product.workload, tiling);
  return launch;
}

}  // namespace marquet::core::cuda
