// Attention for one query, as in decoding. Each key and value is used once, so threads read them straight from global
// memory: a few neighbours share a key, and each such team keeps a running softmax over keys of its own.
#include <algorithm>
#include <bit>

#include "backends/gpu/nest.hpp"
#include "backends/gpu/schedules.hpp"

namespace marquet::core::gpu {
namespace {

// The elements of a head that one thread has.
constexpr int lanes = 8;

class SingleQueryWriter {
 public:
  SingleQueryWriter(KernelSource& source, const Spread& spread, bool runs_ahead)
      : source_(source),
        anchor_(*source.kernel().node.as<Attention>()),
        spread_(spread),
        runs_ahead_(runs_ahead),
        nest_(source, {anchor_.score.shape[0], anchor_.score.shape[1], spread.inner * lanes, anchor_.score.shape[2]}, 3,
              spread),
        each_key_(fmt::format("UNROLL for (int key = 0; key < {}; ++key)", spread.unroll)) {}

  Launch write() {
    if (runs_ahead_) run_ahead();
    // The sum of the weights follows the weighted sums, to be combined along with them.
    nest_.declare(f32, "sums", lanes + 1, "0");
    nest_.declare(f32, "peak", 1, lowest_);
    const auto finish_write =
        nest_.fold_steps(in_array("sums"), [&](const Points& points, const Nest::Load& load) { step(points, load); });
    source_.line("f32 highest[1] = {{peak[0]}};");
    nest_.combine(f32, "highest", 1, Op::maximum);
    rescale();
    nest_.combine(f32, "sums", lanes + 1, Op::add);
    source_.line("const f32 whole = sums[{}], scale = 1 / whole;", lanes);
    source_.line("UNROLL for (int n = 0; n < {}; ++n) sums[n] = {};", lanes,
                 anchor_.zero_undefined_rows ? "whole > 0 ? sums[n] * scale : 0" : "sums[n] * scale");
    nest_.open_owners(true);
    finish_write();
    source_.close();
    return nest_.finish("attention for one query");
  }

 private:
  // The cache is fetched while the kernel before is still adding to it.
  void run_ahead() {
    source_.line("START_NEXT();");
    const auto prefetch = [&](const Operand& operand, const Index& point) {
      const Instruction* load = operand.formula.only_load();
      if (load == nullptr || !load->guards.empty()) return;
      source_.line("if ({}) prefetch(a{} + ({}));", source_.text(guards_of(point, operand.shape)), load->source,
                   source_.text(substitute(load->index[0], point)));
    };
    nest_.each_step([&](const Points& points) {
      for (const Index& point : std::span(points).first(spread_.unroll)) {
        prefetch(anchor_.key, {point[0], point[3], point[2]});
        prefetch(anchor_.value, {point[0], point[2], point[3]});
      }
    });
  }

  // The points are [head, query, element, key], with the keys of one element side by side.
  void step(const Points& points, const Nest::Load& load) {
    Points key_points, value_points, score_points;
    for (const Index& point : points) {
      key_points.push_back({point[0], point[3], point[2]});
      value_points.push_back({point[0], point[2], point[3]});
      if (std::ssize(score_points) < spread_.unroll) score_points.push_back({point[0], point[1], point[3]});
    }
    source_.line("f32 query[{0}], keys[{1}], values[{1}], products[{2}], scores[{2}];", lanes, points.size(),
                 spread_.unroll);
    FormulaText query(source_, anchor_.query.formula, anchor_.query.shape, nest_.points());
    FormulaText keys(source_, anchor_.key.formula, anchor_.key.shape, key_points);
    FormulaText values(source_, anchor_.value.formula, anchor_.value.shape, value_points);
    FormulaText scores(source_, anchor_.score.formula, anchor_.score.shape, score_points, in_array("products"));
    load({&query, &keys, &values, &scores});
    query.finish_read(in_array("query"), {.outside = {"0"}});
    keys.finish_read(in_array("keys"), {.outside = {"0"}});
    source_.open(each_key_);
    source_.line("products[key] = 0;");
    source_.line(
        "UNROLL for (int n = 0; n < {}; ++n) products[key] = fma(query[n], keys[n * {} + key], products[key]);", lanes,
        spread_.unroll);
    source_.close();
    add_over_team();
    scores.finish_read(in_array("scores"), {.outside = {lowest_}});
    values.finish_read(in_array("values"), {.outside = {"0"}});

    source_.open();
    source_.line("f32 highest[1] = {{peak[0]}};");
    source_.line("{} highest[0] = maximum_f32(highest[0], scores[key]);", each_key_);
    rescale();
    source_.open(each_key_);
    source_.line("const f32 weight = exp(scores[key] - centre);");
    source_.line("UNROLL for (int n = 0; n < {}; ++n) sums[n] = fma(weight, values[n * {} + key], sums[n]);", lanes,
                 spread_.unroll);
    source_.line("sums[{}] += weight;", lanes);
    source_.close();
    source_.close();
  }

  void add_over_team() {
    const int team = spread_.inner;
    if (team <= source_.dialect().shuffle_width) {
      for (int mask = 1; mask < team; mask *= 2) {
        source_.line("{} products[key] += shuffle_xor(products[key], {});", each_key_, mask);
      }
      return;
    }
    const std::string parts = source_.shared_array(f32, int64_t{spread_.unroll} * spread_.threads);
    source_.line("{} {}[key * {} + thread] = products[key];", each_key_, parts, spread_.threads);
    source_.line("BARRIER();");
    source_.open(each_key_);
    source_.line("products[key] = 0;");
    source_.line("UNROLL for (int n = 0; n < {0}; ++n) products[key] += {1}[key * {2} + (thread & -{0}) + n];", team,
                 parts, spread_.threads);
    source_.close();
    source_.line("BARRIER();");
  }

  // Makes the sums relative to a new peak. While every key is masked, the weights are exp(-infinity - 0).
  void rescale() {
    source_.line("const f32 centre = highest[0] == {} ? 0.0f : highest[0], factor = exp(peak[0] - centre);", lowest_);
    source_.line("UNROLL for (int n = 0; n <= {}; ++n) sums[n] *= factor;", lanes);
    source_.line("peak[0] = highest[0];");
  }

  KernelSource& source_;
  const Attention& anchor_;
  Spread spread_;
  bool runs_ahead_;
  Nest nest_;
  std::string each_key_, lowest_ = literal(identity_of(Op::maximum, f32));
};

}  // namespace

std::vector<Schedule> single_query_schedules(const KernelSource& source, const Machine& machine) {
  const Attention& anchor = *source.kernel().node.as<Attention>();
  const int64_t heads = source.estimate(anchor.score.shape[0]), keys = source.estimate(anchor.score.shape[2]);
  const int64_t size = std::max(source.sizes().fix(anchor.query.shape[2]), source.sizes().fix(anchor.value.shape[1]));
  const int team = static_cast<int>(std::bit_ceil<uint64_t>(divide_up(size, lanes)));
  const bool runs_ahead = machine.dialect.overlaps_launches && heads <= machine.units;
  std::vector<Schedule> schedules;
  for (const auto& [most_threads, most_unroll] : {std::pair{256, 4}, {512, 4}, {512, 2}, {256, 2}, {128, 4}}) {
    Spread spread{.lanes = {1, 1, lanes, 1}, .inner = team};
    // Each thread has a place in shared memory for each of its keys and sums.
    const int64_t threads = std::min<int64_t>({most_threads, machine.threads, machine.shared_bytes / 64});
    while (2 * spread.width * team <= threads && 2 * spread.width <= keys) spread.width *= 2;
    // A long cache of few heads needs the bandwidth of more units.
    while (spread.cluster < machine.cluster && 2 * spread.cluster * heads <= machine.units && keys > 512) {
      spread.cluster *= 2;
    }
    spread.threads = spread.width * team;
    spread.unroll = static_cast<int>(std::min<int64_t>(most_unroll, divide_up(keys, spread.width)));
    schedules.emplace_back([=](KernelSource& into) { return SingleQueryWriter(into, spread, runs_ahead).write(); });
  }
  return schedules;
}

}  // namespace marquet::core::gpu
