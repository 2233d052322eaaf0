#include <algorithm>

#include "backends/gpu/indices.hpp"
#include "backends/gpu/nest.hpp"
#include "backends/gpu/schedules.hpp"

namespace marquet::core::gpu {
namespace {

// The most lanes along the axis that make a vector of some access.
int best_lanes(const KernelSource& source, int axis, int limit) {
  const Node& node = source.kernel().node;
  int lanes = 1;
  for (const Instruction& access : node.epilogue.code) {
    if (!access.accesses_memory()) continue;
    const int fitting = 16 / static_cast<int>(size_of(source.buffer(access.source).type));
    lanes = std::max(lanes, vector_lanes(access, node.domain, axis, std::min(limit, fitting)));
  }
  return lanes;
}

// Another axis than the last, along which a load that also moves along the last is contiguous; or -1.
int transposed_axis(const KernelSource& source) {
  const Node& node = source.kernel().node;
  const int last = static_cast<int>(node.domain.size()) - 1;
  for (const Instruction& load : node.epilogue.code) {
    if (load.op != Op::load || !load.index[0].uses_axis(last)) continue;
    const int axis = nearest_axis(load, node.domain, source.sizes().examples());
    if (axis >= 0 && axis != last) return axis;
  }
  return -1;
}

Spread map_spread(const KernelSource& source, const Machine& machine) {
  const Shape& domain = source.kernel().node.domain;
  Spread spread{.lanes = std::vector(domain.size(), 1)};
  if (domain.empty()) return spread;
  const int last = static_cast<int>(domain.size()) - 1;
  // A small map is over sooner with more threads than with wider ones.
  int limit = 8;
  while (limit > 1 && source.estimate(product(domain)) / limit < busy_threads(machine) / 2) limit /= 2;

  spread.fast = last;
  spread.across = transposed_axis(source);
  if (last > 0 && domain[last].is_constant() && domain[last].constant() <= 4 && limit > 1) {
    // Such as a pixel's colours: a thread takes them all, which may add up to vectors.
    spread.lanes[last] = static_cast<int>(domain[last].constant());
    spread.fast = spread.across >= 0 ? spread.across : last - 1;
    spread.across = -1;
    spread.lanes[spread.fast] = best_lanes(source, spread.fast, std::min(limit, 4));
    return spread;
  }
  spread.lanes[last] = best_lanes(source, last, limit);
  // Patches of threads cover whole sectors both ways, so a transposition needs no shared memory.
  if (spread.across >= 0 && limit >= 4) spread.lanes[spread.across] = best_lanes(source, spread.across, limit / 2);
  // With no vectors, several loads in flight for each thread are still needed to use the bandwidth.
  if (spread.across < 0 && spread.lanes[last] == 1 && limit == 8) spread.lanes[std::max(last - 1, 0)] = 2;
  return spread;
}

}  // namespace

Launch schedule_map(KernelSource& source, const Machine& machine) {
  const Shape& domain = source.kernel().node.domain;
  const Spread spread = fill_machine(map_spread(source, machine), source, machine, domain, domain.size(), 1, 1);
  Nest nest(source, domain, domain.size(), spread);
  source.write(nest.points(), {}, {.awaits = true});
  return nest.finish(spread.across >= 0 ? "transposing map" : "map");
}

Launch schedule_update(KernelSource& source, const Machine& machine) {
  const Shape& domain = source.kernel().node.domain;
  const size_t independent = std::max<size_t>(domain.size(), 1) - 1;
  const Spread spread{.lanes = std::vector(domain.size(), 1), .threads = std::min(64, machine.threads)};
  Nest nest(source, domain, independent, spread);
  source.line("AWAIT_INPUTS();");
  nest.each_step([&](const Points& points) { source.write(points, {}); });
  return nest.finish("update");
}

}  // namespace marquet::core::gpu
