#include <algorithm>

#include "backends/gpu/indices.hpp"
#include "backends/gpu/nest.hpp"
#include "backends/gpu/schedules.hpp"
#include "ir/scalar.hpp"

namespace marquet::core::gpu {
namespace {

int vector_limit(const KernelSource& source, const Instruction& access) {
  return 16 / static_cast<int>(size_of(source.buffer(access.source).type));
}

// The most lanes along the axis that make a vector of some access. Stores come first, because a scattered store costs
// much more than a scattered load: no more lanes are taken than leave the first one in whole vectors.
int best_lanes(const KernelSource& source, int axis, int limit) {
  const Node& node = source.kernel().node;
  int lanes = 1;
  for (const Instruction& access : node.epilogue.code) {
    if (!access.accesses_memory()) continue;
    const int fitting = std::min(limit, vector_limit(source, access));
    const int own = vector_lanes(access, node.domain, axis, fitting);
    if (access.op == Op::store && own < fitting && axis + 1 == std::ssize(node.domain)) return own;
    lanes = std::max(lanes, own);
  }
  return lanes;
}

bool is_short(Expr extent) { return extent.is_constant() && extent.constant() <= 4; }

Spread map_spread(const KernelSource& source, const Machine& machine, int across) {
  const Node& node = source.kernel().node;
  const Shape& domain = node.domain;
  Spread spread{.lanes = std::vector(domain.size(), 1)};
  if (domain.empty()) return spread;
  const int last = static_cast<int>(domain.size()) - 1;
  // A small map is over sooner with more threads than with wider ones.
  int limit = node.epilogue.code.size() > 64 ? 4 : 16;
  while (limit > 1 && source.estimate(product(domain)) / limit < busy_threads(machine) / 2) limit /= 2;

  spread.fast = last;
  if (last > 0 && limit > 1 && (is_short(domain[last]) || (across >= 0 && is_short(domain[across])))) {
    // Such as a pixel's colours: a thread takes them all, which may add up to vectors.
    const int whole = is_short(domain[last]) ? last : across;
    spread.lanes[whole] = static_cast<int>(domain[whole].constant());
    if (whole == last) spread.fast = across >= 0 ? across : last - 1;
    spread.lanes[spread.fast] = best_lanes(source, spread.fast, std::min(limit, 8));
    return spread;
  }
  spread.lanes[last] = best_lanes(source, last, limit);
  // With short vectors or none, each thread needs several loads in flight to use the bandwidth.
  const auto store = std::ranges::find(node.epilogue.code, Op::store, &Instruction::op);
  const int wanted = std::min({limit / 2, 8, store == node.epilogue.code.end() ? 1 : vector_limit(source, *store)});
  if (last > 0 && wanted > spread.lanes[last]) {
    spread.lanes[last - 1] =
        static_cast<int>(std::min<int64_t>(wanted / spread.lanes[last], source.estimate(domain[last - 1])));
  }
  return spread;
}

Operand whether_it_stores(const Node& node) {
  FormulaWriter writer;
  std::optional<Scalar> stores;
  writer.splice(node.epilogue, nullptr, {}, [&](const Instruction& step) {
    if (step.op == Op::store) stores = writer.inside(step.guards);
    return stores;
  });
  return {node.domain, writer.finish(*stores)};
}

}  // namespace

Launch schedule_map(KernelSource& source, const Machine& machine) {
  const Shape& domain = source.kernel().node.domain;
  const int across = transposed_axis(source);
  if (across >= 0 && !is_short(domain[across]) && !is_short(domain.back())) {
    if (std::optional<Launch> launch = schedule_transposition(source, machine, across)) return *launch;
  }
  const Spread spread = fill_machine(map_spread(source, machine, across), source, machine, domain, domain.size(), {});
  Nest nest(source, domain, domain.size(), spread);
  source.write(nest.points(), {}, {.awaits = true});
  return nest.finish("map");
}

Launch schedule_update(KernelSource& source, const Machine& machine) {
  const Node& node = source.kernel().node;
  const Shape& domain = node.domain;
  const size_t independent = std::max<size_t>(domain.size(), 1) - 1;
  const Spread spread{.lanes = std::vector(domain.size(), 1), .threads = std::min(64, machine.threads)};
  Nest nest(source, domain, independent, spread);
  source.line("AWAIT_INPUTS();");
  nest.each_step([&](const Points& points) {
    if (node.as<Update>()->ends_early) {
      source.line("u8 stores[1];");
      source.read(whether_it_stores(node), points, in_array("stores"));
      source.line("if (!stores[0]) return;");
    }
    source.write(points, {});
  });
  return nest.finish("update");
}

}  // namespace marquet::core::gpu
