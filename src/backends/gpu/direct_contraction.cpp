// Contractions in which each thread reads its operands straight from global memory. That suits those with little to
// share, such as depthwise convolutions and matrix-vector products, and devices whose shared memory is no faster.
#include <algorithm>
#include <numeric>

#include "backends/gpu/normalization.hpp"
#include "backends/gpu/operands.hpp"
#include "backends/gpu/schedules.hpp"

namespace marquet::core::gpu {
namespace {

struct Blocking {
  int channels;         // Output channels for each thread, or groups if each has only one.
  int rows, lines = 1;  // Positions for each thread along the last axis that has several, and the one before it.
  int points = 128;     // The most products that a thread makes in one step.
  int threads = 512;    // The most in a group.
  bool shares = true;   // Whether threads may share a sum.
};

// The registers of one operand in a step: points that differ only on axes that it lacks have one between them.
struct Factors {
  Points points;
  std::vector<int> of_point;

  void add(const Index& point) {
    of_point.push_back(static_cast<int>(std::ranges::find(points, point) - points.begin()));
    if (of_point.back() == std::ssize(points)) points.push_back(point);
  }
};

// [g, n, p..., o, t..., c]
Shape whole_shape(const Node& node) {
  const Shape& weights = node.as<Contraction>()->weights.shape;
  return joined(node.domain, part_of(weights, 2, weights.size()));
}

// The axis that is innermost in the layouts that the plan prefers.
int channel_axis(const Node& node) {
  return node.domain.back() == 1 && node.domain[0] != 1 ? 0 : static_cast<int>(node.domain.size()) - 1;
}

bool has_small_groups(const Node& node) {
  const Contraction& anchor = *node.as<Contraction>();
  return node.domain[0] != 1 && anchor.spatial_rank() > 0 && always_at_most(node.domain.back(), 4) &&
         always_at_most(anchor.weights.shape.back(), 8);
}

int row_axis(const Node& node) {
  int axis = static_cast<int>(node.domain.size()) - 2;
  while (axis > 1 && node.domain[axis] == 1) --axis;
  return axis;
}

bool reads_along_depth(const KernelSource& source) {
  const Operand& weights = source.kernel().node.as<Contraction>()->weights;
  return weights.shape.back() != 1 && contiguous_axis(source, weights) + 1 == std::ssize(weights.shape);
}

// As in a decoder: a chain of such products is short of time to fetch its weights, and of nothing else.
bool streams_weights(const KernelSource& source) {
  const Node& node = source.kernel().node;
  return product(node.domain) == node.domain.back() && reads_along_depth(source) &&
         source.estimate(product(node.as<Contraction>()->weights.shape)) >= 1 << 18;
}

// A spread's lanes and fast axes.
Spread lanes_for(const KernelSource& source, const Blocking& blocking) {
  const Node& node = source.kernel().node;
  const Shape shape = whole_shape(node);
  const Operand windows = windows_of(node);
  const int channels = channel_axis(node), rows = row_axis(node), depth = static_cast<int>(shape.size()) - 1;
  const auto lanes_within = [&](int axis, int lanes) {
    const int64_t extent = source.estimate(shape[axis]), blocks = (extent + lanes - 1) / lanes;
    return static_cast<int>((extent + blocks - 1) / blocks);
  };
  Spread spread{.lanes = std::vector(shape.size(), 1), .fast = channels};
  spread.lanes[rows] = lanes_within(rows, blocking.rows);
  // With one spatial axis, lines are rows too.
  const int lines = rows > 2 ? rows - 1 : rows;
  spread.lanes[lines] = lanes_within(lines, spread.lanes[lines] * blocking.lines);
  if (channels == 0) {
    spread.lanes[0] = operand_lanes(source, windows, 0, blocking.channels);
    if (const int nearest = contiguous_axis(source, windows); nearest > 0 && nearest <= rows) spread.fast = nearest;
  } else {
    spread.lanes[channels] = static_cast<int>(std::min<int64_t>(blocking.channels, source.estimate(shape[channels])));
    // Where a thread has all of a small group, its neighbours in memory are the next groups.
    if (has_small_groups(node)) spread.fast = 0;
  }
  const bool along_depth = reads_along_depth(source);
  spread.lanes[depth] = along_depth && shape[depth] % 8 == 0 ? 8 : operand_lanes(source, windows, depth - 1, 4);
  if (blocking.shares && along_depth) spread.fast_in_window = depth;
  return spread;
}

Spread spread_for(const KernelSource& source, Machine machine, const Blocking& blocking) {
  const Node& node = source.kernel().node;
  const Contraction& anchor = *node.as<Contraction>();
  const Shape shape = whole_shape(node);
  const int depth = static_cast<int>(shape.size()) - 1;
  const bool is_depthwise = channel_axis(node) == 0;
  Spread spread = lanes_for(source, blocking);
  machine.threads = std::min(machine.threads, blocking.threads);
  // A machine of no units is filled by any number of threads.
  if (!blocking.shares) machine.units = 0;
  if (anchor.normalize) machine.cluster = 1;
  // Threads that share a small window spend more on addresses than they save.
  const int lanes = std::accumulate(spread.lanes.begin(), spread.lanes.end(), 1, std::multiplies());
  if (is_depthwise) machine.aims.thread_points = 32 * lanes;
  // Few threads leave room for the next kernels to start.
  if (streams_weights(source)) {
    machine.aims.group_threads = 128;
    machine.aims.thread_points = 3 * lanes;
  }
  // Neighbouring positions share the inputs of a row of taps only if one step covers it.
  const int tap_axis = depth - (row_axis(node) > 2 && blocking.lines > blocking.rows ? 2 : 1);
  const int taps = is_depthwise && anchor.spatial_rank() > 0 ? static_cast<int>(source.estimate(shape[tap_axis])) : 1;
  const Work work{.most_points = std::max(blocking.points, taps < 10 ? taps * lanes : 1),
                  .fold_bytes = static_cast<int64_t>(size_of(anchor.result_type())) * (anchor.normalize ? 4 : 1),
                  .element_bytes = element_bytes(source, is_depthwise ? windows_of(node) : anchor.weights),
                  .holds_window = anchor.normalize.has_value(),
                  .most_blocks = is_depthwise ? 49 : 32};
  spread = fill_machine(spread, source, machine, shape, node.domain.size(), work);
  // The statistics of a row need all of it in one step.
  if (anchor.normalize)
    spread.unroll = static_cast<int>(ceil_div(shape[depth], spread.lanes[depth] * spread.width).constant());
  if (taps > 1) spread.fast_in_window = tap_axis;
  return spread;
}

Launch write_direct(KernelSource& source, const Spread& spread) {
  const Node& node = source.kernel().node;
  const Contraction& anchor = *node.as<Contraction>();
  const Type type = anchor.result_type();
  const size_t rank = node.domain.size();
  if (streams_weights(source)) source.line("START_NEXT();");
  Nest nest(source, whole_shape(node), rank, spread);
  nest.declare(type, "total", nest.points().size(), "0");

  const Operand windows = windows_of(node);
  const auto finish_write = nest.fold_steps(in_array("total"), [&](const Points& points, const Nest::Load& load) {
    // Neighbouring positions share loads only in the input's own terms, which cannot tell a tap beyond the window.
    const Shape taps = part_of(anchor.weights.shape, 2, 2 + anchor.spatial_rank());
    const bool overshoots = std::ranges::any_of(
        points, [&](const Index& point) { return !guards_of(part_of(point, rank, point.size()), taps).empty(); });
    const Operand& input = overshoots ? windows : anchor.input;
    Factors inputs, weights;
    for (const Index& point : points) {
      const Index window = part_of(point, rank, point.size()), place = joined(part_of(point, 0, rank - 1), window);
      inputs.add(overshoots ? place : input_position(anchor, place));
      weights.add(joined({point[0], point[rank - 1]}, window));
    }
    nest.declare(type, "x", inputs.points.size(), "");
    nest.declare(type, "w", weights.points.size(), "");
    Registers normalized;
    FormulaText left(source, input.formula, input.shape, inputs.points,
                     [&](int point, int) { return normalized(point, 0); });
    FormulaText right(source, anchor.weights.formula, anchor.weights.shape, weights.points);
    if (const std::optional<Normalize>& normalize = anchor.normalize) {
      nest.declare(type, "row", inputs.points.size(), "");
      FormulaText row(source, normalize->input.formula, normalize->input.shape, inputs.points);
      load({&row, &left, &right});
      row.finish_read(in_array("row"), row_reading(*normalize));
      normalized = normalize_rows(source, nest, *normalize, 1, [&](const auto& body) { body(inputs.points); });
    } else {
      load({&left, &right});
    }
    left.finish_read(in_array("x"), {.outside = {"0"}, .first_bounded_axis = rank - 1});
    right.finish_read(in_array("w"), {.outside = {"0"}, .first_bounded_axis = 2});
    for (size_t point = 0; point < points.size(); ++point) {
      const std::string total = fmt::format("total[{}]", point / nest.step_points());
      source.line("{} = {};", total,
                  multiply_add(type, fmt::format("x[{}]", inputs.of_point[point]),
                               fmt::format("w[{}]", weights.of_point[point]), total));
    }
  });
  nest.combine(type, "total", nest.points().size(), Op::add);
  nest.open_owners(true);
  finish_write();
  source.close();
  return nest.finish(fmt::format("direct, {} positions by {} channels in groups of {}",
                                 nest.points().size() / spread.lanes[channel_axis(node)],
                                 spread.lanes[channel_axis(node)], spread.threads));
}

std::vector<Blocking> depthwise_blockings(const KernelSource& source, int64_t spare) {
  const Contraction& anchor = *source.kernel().node.as<Contraction>();
  const int64_t taps = source.estimate(product(part_of(anchor.weights.shape, 1, anchor.weights.shape.size())));
  // A thread takes positions above each other, which leaves those side by side to its neighbours' loads.
  if (spare >= 16) {
    // Whether all the inputs of eight positions fit in registers, so that their loads are in flight together.
    const bool fits = taps <= 9 && std::ranges::count(anchor.strides, 1) == anchor.spatial_rank();
    const Blocking whole{std::max(2, 4 / element_bytes(source, anchor.input)), 1, 8, 300}, by_taps{4, 1, 8};
    return {fits ? whole : by_taps, fits ? by_taps : whole, {4, 8, 1}, {4, 1, 4, 144}};
  }
  // A window is read all at once, since one trip to memory for each of its rows would take longer.
  const Blocking square{2, 2, 2, 400, 128}, single{spare >= 2 ? 4 : 2, 1};
  const bool is_square = (taps > 9 || spare >= 2) && anchor.weights.shape.back() == 1;
  return {is_square ? square : single, is_square ? single : square, {2, 4, 1, 400, 128}, {4, 2, 2, 200}};
}

std::vector<Blocking> blockings(const KernelSource& source, const Machine& machine) {
  const Node& node = source.kernel().node;
  // Larger blocks read less, but only pay once the machine is full without them.
  const int64_t spare = source.estimate(product(node.domain)) * 2 / busy_threads(machine);
  if (channel_axis(node) == 0) return depthwise_blockings(source, spare);
  if (has_small_groups(node)) {
    const Blocking whole{4, 4, 1, 576, 128, false}, by_taps{4, 8, 1, 384, 128, false};
    return {spare >= 16 ? by_taps : whole, spare >= 16 ? whole : by_taps, {4, 4, 1, 256}, {4, 1}};
  }
  // Channels that share a thread share the work on its row.
  if (node.as<Contraction>()->normalize) return {{2, 1}, {4, 1}, {1, 1}, {8, 1, 1, 256}};
  if (reads_along_depth(source)) return {{spare >= 1 ? 4 : 1, 4}, {1, 4}, {2, 4}, {4, 4}};
  return {{4, 4, 1, 256}, {4, 1}, {4, 2, 1, 128, 128}};
}

}  // namespace

std::vector<Schedule> direct_contractions(const KernelSource& source, const Machine& machine) {
  std::vector<Blocking> all = blockings(source, machine);
  // Integrated and mobile GPUs do best with small groups that use no shared memory.
  if (source.dialect().shuffle_width == 1 && !source.kernel().node.as<Contraction>()->normalize) {
    all.insert(all.end(), {{4, 4, 1, 64, 64, false}, {8, 4, 1, 128, 64, false}, {4, 8, 1, 128, 32, false}});
  }
  std::vector<Schedule> schedules;
  for (const Blocking& blocking : all) {
    schedules.emplace_back(
        [machine, blocking](KernelSource& into) { return write_direct(into, spread_for(into, machine, blocking)); });
  }
  return schedules;
}

}  // namespace marquet::core::gpu
