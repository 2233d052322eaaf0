#include <algorithm>
#include <embedded/cuda_templates.hpp>
#include <numeric>

#include "backends/cuda/elements.hpp"
#include "backends/cuda/staging.hpp"
#include "backends/cuda/step.hpp"
#include "ir/scalar.hpp"

namespace marquet::core::cuda {
namespace {

constexpr int64_t largest_table = 1 << 22;

// The constants of attention.cuh.
struct Sharing {
  int64_t query_warps, key_warps, warp_keys;
  int64_t value_columns, key_bytes, value_bytes, stages;
  bool by_warpgroup;

  int64_t threads() const { return 32 * query_warps * key_warps; }
  int64_t step_keys() const { return key_warps * warp_keys; }
  int64_t pitch(int64_t row_bytes) const { return by_warpgroup ? row_bytes : row_bytes + 16; }
  int64_t queries_bytes() const { return 16 * query_warps * pitch(key_bytes); }
  int64_t values_start() const { return round_up(step_keys() * pitch(key_bytes), by_warpgroup ? 1024 : 1); }
  int64_t stage_bytes() const {
    return round_up(values_start() + step_keys() * pitch(value_bytes), by_warpgroup ? 1024 : 1);
  }
  int64_t shared_bytes() const {
    return std::max(queries_bytes() + stages * stage_bytes(), threads() / 2 * (value_columns + 8) * 4);
  }
  bool operator==(const Sharing&) const = default;
};

// A warp's own chain of work, or all the work of a multiprocessor over its four schedulers.
double estimated_cycles(const Sharing& sharing, int64_t parts, int64_t blocks, int64_t steps,
                        const Hardware& hardware) {
  const int64_t per_unit = divide_up(blocks, hardware.units),
                registers = (sharing.by_warpgroup ? 32 + sharing.warp_keys / 2 : 64 + sharing.warp_keys) +
                            sharing.value_columns / 2;
  const int64_t resident =
      std::min(hardware.shared_bytes / sharing.shared_bytes(), 65536 / (sharing.threads() * registers));
  const int64_t step_work = 150 + sharing.warp_keys * (sharing.key_bytes + sharing.value_bytes + 32) * parts * parts /
                                      (sharing.by_warpgroup ? 32 : 16);
  const int64_t warp_work = steps * step_work + 50 * sharing.key_warps, loading = steps * sharing.stage_bytes() / 40;
  const int64_t busy = std::max(loading, warp_work * sharing.threads() / 210);
  const double waves =
      std::max(1.0, static_cast<double>(per_unit) / static_cast<double>(std::max<int64_t>(resident, 1)));
  // Long unrolled code also takes time to fetch.
  return static_cast<double>(per_unit * busy + 6 * sharing.warp_keys) +
         waves * static_cast<double>(warp_work + 600 * steps + loading) / 2;
}

// Warpgroups take a matrix in swizzled panels of this width.
int64_t panel_bytes(int64_t row_bytes) { return std::gcd(row_bytes, 128); }

// `point_of` gives the operand's point for an element of a row.
std::vector<Chunk> chunks_of(gpu::KernelSource& source, const Sharing& sharing, int lanes, int64_t rows,
                             int64_t row_bytes, std::string_view start,
                             const std::function<Index(Expr row, Expr element)>& point_of) {
  const int64_t across = row_bytes / 16, width = panel_bytes(row_bytes);
  std::vector<Chunk> chunks;
  for (int64_t first = 0; first < rows * across; first += sharing.threads()) {
    const Expr number = source.variable("thread", sharing.threads()) + first, row = number / across,
               chunk = number % across;
    const Expr in_panels = (chunk / (width / 16) * rows + row) * width + chunk % (width / 16) * 16;
    // Whole turns of the pattern stay outside it, so that a thread's places differ by constants.
    const int64_t turns = in_panels.constant() / 1024 * 1024;
    const std::string place = sharing.by_warpgroup
                                  ? fmt::format("swizzled({}, {}) + {}", source.text(in_panels - turns), width, turns)
                                  : source.text(row * sharing.pitch(row_bytes) + chunk * 16);
    chunks.push_back({{}, fmt::format("{} + {}", start, place), gpu::guards_of({row}, {rows})});
    for (int lane = 0; lane < lanes; ++lane) chunks.back().lanes.push_back(point_of(row, chunk * lanes + lane));
  }
  return chunks;
}

std::string definitions(const Attention& attention, const Elements& elements, const Sharing& sharing) {
  const std::pair<std::string_view, int64_t> constants[] = {{"parts", elements.parts()},
                                                            {"query_warps", sharing.query_warps},
                                                            {"key_warps", sharing.key_warps},
                                                            {"warp_keys", sharing.warp_keys},
                                                            {"value_columns", sharing.value_columns},
                                                            {"key_bytes", sharing.key_bytes},
                                                            {"key_panel", panel_bytes(sharing.key_bytes)},
                                                            {"value_bytes", sharing.value_bytes},
                                                            {"value_panel", panel_bytes(sharing.value_bytes)},
                                                            {"values_start", sharing.values_start()},
                                                            {"zeroes_undefined_rows", attention.zero_undefined_rows}};
  std::string text = fmt::format("#define CHUNK_OF {}\n", chunk_function(elements.input));
  for (const auto& [name, value] : constants) text += fmt::format("constexpr int {} = {};\n", name, value);
  if (!sharing.by_warpgroup) return text;
  return text + elements.warpgroup_product("multiply_by_keys", sharing.warp_keys) +
         elements.warpgroup_product("multiply_by_values", panel_bytes(sharing.value_bytes) / 2, true);
}

void write_epilogue(gpu::KernelSource& source, const Sharing& sharing, Expr group, Expr first_query) {
  const int64_t runs = sharing.value_columns / 8, all = sharing.query_warps * 16 * runs;
  const Expr number = source.loop("pass", divide_up(all, sharing.threads()), true) * sharing.threads() +
                      source.variable("thread", sharing.threads());
  source.line("if (!({})) break;", source.text(gpu::guards_of({number}, {all})));
  source.line("f32 results[8];");
  source.line("gather_results(results, {}, {});", source.text(number / runs), source.text(number % runs));
  source.write(gpu::along({{group, first_query + number / runs, number % runs * 8}}, 2, 8), gpu::in_array("results"));
  source.close();
}

gpu::Launch write_attention(gpu::KernelSource& source, const Elements& elements, const Sharing& sharing) {
  const Attention& attention = *source.kernel().node.as<Attention>();
  const Shape& domain = source.kernel().node.domain;
  const Expr tiles = ceil_div(domain[1], 16 * sharing.query_warps),
             steps = ceil_div(attention.key.shape[1], sharing.step_keys());
  const Expr thread = source.define("thread", "THREAD", sharing.threads());
  const Expr group = source.define("group", fmt::format("quotient(GROUP, {})", source.text(tiles)), domain[0]);
  const Expr first_query =
      source.define("tile", fmt::format("modulo(GROUP, {})", source.text(tiles)), tiles) * 16 * sharing.query_warps;
  const Expr step = source.variable("step", steps), first_key = step * sharing.step_keys();

  const auto stage = [&](const Operand& operand, int64_t rows, int64_t row_bytes, std::string_view start,
                         const auto& point_of) {
    return start_staging(source, operand,
                         chunks_of(source, sharing, elements.lanes(), rows, row_bytes, start, point_of), elements.input,
                         step);
  };
  const auto stage_queries =
      stage(attention.query, 16 * sharing.query_warps, sharing.key_bytes, "0", [&](Expr row, Expr element) {
        return Index{group, first_query + row, element};
      });
  const auto stage_keys =
      stage(attention.key, sharing.step_keys(), sharing.key_bytes, "stage", [&](Expr row, Expr element) {
        return Index{group, first_key + row, element};
      });
  const auto stage_values = stage(attention.value, sharing.step_keys(), sharing.value_bytes, "stage + values_start",
                                  [&](Expr row, Expr element) {
                                    return Index{group, element, first_key + row};
                                  });
  source.line("const auto stage_of = [](idx step) {{ return {} + (u32)step % 2 * {}; }};", sharing.queries_bytes(),
              sharing.stage_bytes());
  source.line("const auto stage_step = [&](idx step, u32 stage) __attribute__((always_inline)) {{");
  stage_keys();
  stage_values();
  source.line("end_copy_group(); }};");
  source.line("AWAIT_INPUTS();");
  stage_queries();
  source.line("stage_step(0, stage_of(0));");
  source.line("Running running;");

  source.line("_Pragma(\"unroll 1\")");
  source.loop("step", steps);
  // The score's own loads, such as a mask, are in flight while the keys arrive.
  gpu::Points points;
  for (int n = 0; n < sharing.warp_keys / 2; ++n) {
    const Expr warp = thread / 32, lane = thread % 32;
    points.push_back({group, first_query + warp % sharing.query_warps * 16 + lane / 4 + n / 2 % 2 * 8,
                      first_key + warp / sharing.query_warps * sharing.warp_keys + n / 4 * 8 + lane % 4 * 2 + n % 2});
  }
  const auto finish_scores =
      source.start_read(attention.score, points, gpu::in_array("scores"),
                        {.outside = {"negative_infinity()"}, .first_bounded_axis = 2}, gpu::in_array("products"));
  source.line("await_copy_groups<0>();");
  source.line("publish_stores();");
  source.line("BARRIER();");
  source.line("if (step + 1 < {}) stage_step(step + 1, stage_of(step + 1));", source.text(steps));
  source.line("f32 products[lane_scores] = {{}}, scores[lane_scores];");
  source.line("multiply_keys(products, stage_of(step));");
  finish_scores();
  source.line("update_softmax(running, scores);");
  source.line("multiply_values(running, scores, stage_of(step));");
  source.close();
  source.line("share_results(running);");
  write_epilogue(source, sharing, group, first_query);

  gpu::Launch launch =
      source.launch(fmt::format("{}{}{}\nKERNEL({}) {}({}) {{\n{}}}\n", elements.tiles_source(sharing.by_warpgroup),
                                definitions(attention, elements, sharing), embedded::attention_cuh, sharing.threads(),
                                gpu::entry_point, source.parameters(), source.take_lines()),
                    {domain[0] * tiles}, static_cast<int>(sharing.threads()));
  launch.dynamic_shared_bytes = sharing.shared_bytes();
  launch.schedule = fmt::format("tensor cores, {} queries by {} times {} keys{}", 16 * sharing.query_warps,
                                sharing.key_warps, sharing.warp_keys, sharing.by_warpgroup ? ", by warpgroups" : "");
  return launch;
}

// Replaces a load of a constant, such as a mask or a bias, by one from a table in the order that lanes hold scores.
// The table has a part for each value of the remainders by which the load tells groups apart.
std::optional<Scalar> tabulated(Plan& plan, Kernel& kernel, FormulaWriter& writer, const Instruction& load) {
  const Shape& scores = kernel.node.as<Attention>()->score.shape;
  if (load.op != Op::load || plan.buffer_of(kernel, load.source).role != Buffer::constant || !load.guards.empty())
    return {};
  const Expr offset = load.index[0];
  if (!offset.uses_axis(1) || !offset.uses_axis(2) || offset.uses_data() || offset.uses_symbols()) return {};
  Shape parts;
  Index part;
  Expr in_table = offset;
  for (const Term& term : offset.terms()) {
    const Atom& atom = *term.factors[0];
    if (std::ranges::none_of(term.factors, [](const Atom* factor) { return to_expr(*factor).uses_axis(0); })) continue;
    if (term.factors.size() > 1 || to_expr(atom).axes() != 1 ||
        (atom.kind != Atom::remainder && atom.kind != Atom::axis))
      return {};
    parts.push_back(atom.kind == Atom::axis ? atom.left : atom.right);
    part.push_back(to_expr(atom));
    in_table =
        in_table + (Expr::axis(static_cast<int>(2 + parts.size()), parts.back()) - part.back()) * term.coefficient;
  }
  // Fragments of 16 queries by 8 keys. Query 8 * high + low and key 2 * pair + odd lie at [low, pair, high, odd].
  const Shape shape = joined(parts, {ceil_div(scores[1], 16), ceil_div(scores[2], 8), 8, 4, 2, 2});
  if (!product(shape).is_constant() || product(shape).constant() > largest_table) return {};
  const Index at = axes_of(shape), within = part_of(at, parts.size(), at.size()), axes = axes_of(scores);
  const Expr query = min(within[0] * 16 + within[4] * 8 + within[2], scores[1] - 1),
             key = min(within[1] * 8 + within[3] * 2 + within[5], scores[2] - 1);
  FormulaWriter filler;
  const Scalar element = filler.load(load.source, load.type,
                                     {substitute(in_table, joined({0, query, key}, part_of(at, 0, parts.size())))});
  const Array table = plan.constant(kernel, {shape, filler.finish(element)}, plan.buffer_of(kernel, load.source).type);
  plan.buffers.push_back({.role = Buffer::constant, .type = table.type, .elements = table.size(), .contents = table});
  kernel.arguments.push_back(static_cast<int>(plan.buffers.size()) - 1);
  const Index place =
      joined(part, {axes[1] / 16, axes[2] / 8, axes[1] % 8, axes[2] / 2 % 4, axes[1] / 8 % 2, axes[2] % 2});
  return writer.load(static_cast<int>(kernel.arguments.size()) - 1, load.type, {flatten(place, shape)});
}

}  // namespace

std::vector<Candidate> attention_candidates(Plan& plan, const Kernel& kernel, const Hardware& hardware) {
  const Attention& attention = *kernel.node.as<Attention>();
  const auto elements = Elements::choose(f32, f32, attention.multiply, hardware);
  const Expr depth = attention.query.shape[2], width = attention.value.shape[1];
  if (!elements || !depth.is_constant() || !width.is_constant() || kernel.node.domain[1] == 1) return {};
  // So few keys would leave a tile mostly empty, and the generator does not round their weights.
  if (always_at_most(attention.key.shape[1], 8)) return {};
  const gpu::KernelSource looked_at(plan, kernel, gpu::cuda_dialect());
  const int64_t groups = looked_at.estimate(kernel.node.domain[0]), keys = looked_at.estimate(attention.key.shape[1]);
  const int64_t warps_of_queries = divide_up(looked_at.estimate(kernel.node.domain[1]), 16);

  std::vector<std::pair<double, Sharing>> ways;
  const auto add = [&](int most_query_warps, int key_warps, int most_warp_keys, bool by_warpgroup) {
    const int64_t tiles = divide_up(warps_of_queries, most_query_warps),
                  steps = divide_up(keys, key_warps * most_warp_keys), value_columns = round_up(width.constant(), 16);
    const Sharing sharing{.query_warps = round_up(divide_up(warps_of_queries, tiles), by_warpgroup ? 4 : 1),
                          .key_warps = key_warps,
                          .warp_keys = divide_up(keys, steps * key_warps * 16) * 16,
                          .value_columns = value_columns,
                          .key_bytes = round_up(depth.constant() * elements->bytes(), 32),
                          .value_bytes = value_columns * elements->bytes(),
                          .stages = steps > 1 || !attention.key.shape[1].is_constant() ? 2 : 1,
                          .by_warpgroup = by_warpgroup};
    if (sharing.shared_bytes() <= hardware.shared_bytes &&
        (sharing.warp_keys + value_columns) * elements->parts() <= (by_warpgroup ? 272 : 260) &&
        std::ranges::count(ways, sharing, &std::pair<double, Sharing>::second) == 0) {
      ways.emplace_back(estimated_cycles(sharing, elements->parts(), groups * tiles, steps, hardware), sharing);
    }
  };
  for (const auto& [query_warps, key_warps] : {std::pair{8, 1}, {4, 1}, {4, 2}, {2, 2}, {2, 4}, {1, 4}, {1, 8}}) {
    for (const int warp_keys : {112, 64, 32}) add(query_warps, key_warps, warp_keys, false);
    if (!hardware.is_hopper() || elements->parts() > 1 || query_warps < 4) continue;
    for (const int warp_keys : {query_warps * key_warps == 4 ? 208 : 112, 112, 64})
      add(query_warps, key_warps, warp_keys, true);
  }
  std::ranges::stable_sort(ways, {}, &std::pair<double, Sharing>::first);
  const auto prepared = std::make_shared<Kernel>(kernel);
  prepared->node.as<Attention>()->score.formula = rewritten(
      attention.score.formula,
      [&](FormulaWriter& writer, const Instruction& step) { return tabulated(plan, *prepared, writer, step); });
  std::vector<Candidate> found;
  for (const auto& way : ways) {
    found.emplace_back([&plan, prepared, elements, sharing = way.second] {
      gpu::KernelSource source(plan, *prepared, gpu::cuda_dialect());
      return Step{write_attention(source, *elements, sharing)};
    });
  }
  return found;
}

}  // namespace marquet::core::cuda
