// Contractions in which each thread reads its operands straight from global memory. That suits those with little to
// share, such as depthwise convolutions and matrix-vector products, and devices whose shared memory is no faster.
#include <algorithm>

#include "backends/gpu/nest.hpp"
#include "backends/gpu/operands.hpp"
#include "backends/gpu/schedules.hpp"

namespace marquet::core::gpu {
namespace {

struct Blocking {
  int channels;  // Output channels for each thread, or groups if each has only one.
  int rows;
  int threads;  // The most in a group.
  bool shares;  // Whether threads may share a sum.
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

int row_axis(const Node& node) {
  int axis = static_cast<int>(node.domain.size()) - 2;
  while (axis > 1 && node.domain[axis] == 1) --axis;
  return axis;
}

Spread spread_for(const KernelSource& source, Machine machine, const Blocking& blocking) {
  const Node& node = source.kernel().node;
  const Contraction& anchor = *node.as<Contraction>();
  const Shape shape = whole_shape(node);
  const Operand windows = windows_of(node);
  const int channels = channel_axis(node), rows = row_axis(node), depth = static_cast<int>(shape.size()) - 1;
  const auto lanes_within = [&](int axis, int lanes) {
    return static_cast<int>(std::min<int64_t>(lanes, source.estimate(shape[axis])));
  };
  Spread spread{.lanes = std::vector(shape.size(), 1), .fast = channels};
  spread.lanes[rows] = lanes_within(rows, blocking.rows);
  if (channels == 0) {
    spread.lanes[0] = operand_lanes(source, windows, 0, blocking.channels);
    if (const int nearest = contiguous_axis(source, windows); nearest > 0 && nearest <= rows) spread.fast = nearest;
  } else {
    spread.lanes[channels] = lanes_within(channels, blocking.channels);
  }
  spread.lanes[depth] = operand_lanes(source, windows, depth - 1, 4);
  const int weights_depth = static_cast<int>(anchor.weights.shape.size()) - 1;
  if (blocking.shares && contiguous_axis(source, anchor.weights) == weights_depth && shape[depth] != 1) {
    spread.fast_in_window = depth;
  }

  machine.threads = std::min(machine.threads, blocking.threads);
  // A machine of no units is filled by any number of threads.
  if (!blocking.shares) machine.units = 0;
  // Rows share their weights, so they add fewer loads than points.
  const int loads = (channels == 0 ? 100 : 64) * spread.lanes[rows] / (channels == 0 && blocking.rows > 2 ? 2 : 1);
  return fill_machine(spread, source, machine, shape, node.domain.size(), loads, size_of(anchor.result_type()));
}

Launch write_direct(KernelSource& source, const Spread& spread) {
  const Node& node = source.kernel().node;
  const Contraction& anchor = *node.as<Contraction>();
  const Type type = anchor.result_type();
  const size_t rank = node.domain.size();
  Nest nest(source, whole_shape(node), rank, spread);
  nest.declare(type, "total", nest.points().size(), "0");

  std::function<void()> finish_write;
  const auto start_write = [&] { finish_write = source.start_write(nest.points(), in_array("total"), {.awaits = true}); };
  if (!nest.is_single_step()) start_write();
  nest.each_step([&](const Points& points) {
    Factors inputs, weights;
    for (const Index& point : points) {
      const Index window = part_of(point, rank, point.size());
      inputs.add(joined(part_of(point, 0, rank - 1), window));
      weights.add(joined({point[0], point[rank - 1]}, window));
    }
    nest.declare(type, "x", inputs.points.size(), "");
    nest.declare(type, "w", weights.points.size(), "");
    source.read(anchor.weights, weights.points, in_array("w"), {.outside = {"0"}, .awaits = nest.is_single_step()});
    if (nest.is_single_step()) start_write();
    source.read(windows_of(node), inputs.points, in_array("x"), {.outside = {"0"}});
    for (size_t point = 0; point < points.size(); ++point) {
      const std::string total = fmt::format("total[{}]", point / nest.step_points());
      source.line("{} = {};", total,
                  multiply_add(type, fmt::format("x[{}]", inputs.of_point[point]),
                               fmt::format("w[{}]", weights.of_point[point]), total));
    }
  });
  nest.combine(type, "total", Op::add);
  nest.open_owners(true);
  finish_write();
  source.close();
  return nest.finish(fmt::format("direct, {}x{} in groups of {}", spread.lanes[row_axis(node)],
                                 spread.lanes[channel_axis(node)], spread.threads));
}

}  // namespace

std::vector<Schedule> direct_contractions(const KernelSource& source, const Machine& machine) {
  const Node& node = source.kernel().node;
  const bool is_depthwise = channel_axis(node) == 0;
  // Larger blocks read less, but only pay once the machine is full without them.
  const int64_t spare = source.estimate(product(node.domain)) / (busy_threads(machine) / 2);
  const int channels = !is_depthwise ? 4 : spare >= 16 ? 8 : spare >= 2 ? 4 : 2;
  const int rows = !is_depthwise || spare >= 64 ? 4 : spare >= 16 ? 2 : 1;

  std::vector<Schedule> schedules;
  for (const Blocking& blocking : {Blocking{channels, rows, 512, true}, Blocking{4, 1, 512, true},
                                   Blocking{4, 2, 128, true}, Blocking{4, 4, 64, false}, Blocking{8, 4, 64, false},
                                   Blocking{4, 8, 32, false}}) {
    schedules.emplace_back(
        [machine, blocking](KernelSource& into) { return write_direct(into, spread_for(into, machine, blocking)); });
  }
  return schedules;
}

}  // namespace marquet::core::gpu
