// Maps that read along one axis and write along another. A tile passes through shared memory, so that neighbouring
// threads touch neighbouring elements both ways.
#include <algorithm>
#include <bit>

#include "backends/gpu/indices.hpp"
#include "backends/gpu/nest.hpp"
#include "backends/gpu/operands.hpp"
#include "backends/gpu/schedules.hpp"
#include "ir/scalar.hpp"

namespace marquet::core::gpu {
namespace {

int axis_across(const KernelSource& source, const Instruction& load) {
  const Shape& domain = source.kernel().node.domain;
  const int last = static_cast<int>(domain.size()) - 1;
  if (load.op != Op::load || last < 1 || !load.index[0].uses_axis(last) || load.index[0].uses_data()) return -1;
  if (std::ranges::any_of(load.guards, [](const Guard& guard) { return guard.position.uses_data(); })) return -1;
  const int axis = nearest_axis(load, domain, source.sizes().examples());
  return axis == last ? -1 : axis;
}

// The map in two parts: the first results in the transposed loads, which the second takes as an anchor's results.
struct Halves {
  Operand loads, rest;
};

Halves split_map(const KernelSource& source, int across) {
  constexpr size_t most_loads = 4;
  const Node& node = source.kernel().node;
  FormulaWriter loads;
  std::vector<Scalar> staged;
  const Formula rest =
      rewritten(node.epilogue, [&](FormulaWriter& writer, const Instruction& step) -> std::optional<Scalar> {
        if (staged.size() == most_loads || axis_across(source, step) != across) return {};
        staged.push_back(loads.add(step));
        return writer.result(static_cast<int>(staged.size()) - 1, step.type);
      });
  return {{node.domain, loads.finish(staged)}, {node.domain, rest}};
}

// This thread's share of a tile, in runs of `lanes` along one of its two axes.
Points places_in(const Shape& tile, int axis, int lanes, Expr thread, int threads) {
  const Expr runs = tile[axis] / lanes;
  Points places;
  for (int first = 0; first < product(tile).constant() / lanes; first += threads) {
    Index& place = places.emplace_back(2);
    place[axis] = (thread + first) % runs * lanes;
    place[1 - axis] = (thread + first) / runs;
  }
  return along(places, axis, lanes);
}

}  // namespace

int transposed_axis(const KernelSource& source) {
  for (const Instruction& load : source.kernel().node.epilogue.code) {
    if (const int axis = axis_across(source, load); axis >= 0) return axis;
  }
  return -1;
}

std::optional<Launch> schedule_transposition(KernelSource& source, const Machine& machine, int across) {
  const Node& node = source.kernel().node;
  const Shape& domain = node.domain;
  const int last = static_cast<int>(domain.size()) - 1;
  const Halves halves = split_map(source, across);
  const Formula& loads = halves.loads.formula;
  int64_t bytes = 0;
  for (const int result : loads.results) bytes += static_cast<int64_t>(size_of(loads.code[result].type));

  const auto power_above = [&](int axis) { return std::bit_ceil<uint64_t>(source.estimate(domain[axis])); };
  const int threads = static_cast<int>(std::bit_floor<unsigned>(std::min(machine.threads, machine.aims.group_threads)));
  const bool is_large =
      source.estimate(product(domain)) >= busy_threads(machine) * 16 && node.epilogue.code.size() < 32;
  const uint64_t area =
      std::bit_floor<uint64_t>(std::min<int64_t>(threads * (is_large ? 16 : 4), machine.shared_bytes / bytes / 2));
  const uint64_t side = uint64_t{1} << std::bit_width(area) / 2;
  const uint64_t rows = std::min(power_above(across), area / std::min(side, power_above(last)));
  const Shape tile{static_cast<int64_t>(rows), static_cast<int64_t>(std::min(power_above(last), area / rows))};
  const int each = static_cast<int>(product(tile).constant() / threads);
  if (each == 0 || source.estimate(product(domain)) < busy_threads(machine) / 2) return {};

  Shape grid = domain;
  grid[across] = ceil_div(domain[across], tile[0]);
  grid[last] = ceil_div(domain[last], tile[1]);
  const Index corner = unflatten(source.define("tile", "GROUP", product(grid)), grid);
  const Expr thread = source.define("thread", "THREAD", threads);
  const auto points_at = [&](const Points& places) {
    Points points(places.size(), corner);
    for (size_t number = 0; number < places.size(); ++number) {
      points[number][across] = corner[across] * tile[0] + places[number][0];
      points[number][last] = corner[last] * tile[1] + places[number][1];
    }
    return points;
  };
  // Rows are one longer than the tile's, so that a column lies in different banks.
  std::vector<std::string> arrays;
  for (const int result : loads.results) {
    arrays.push_back(source.shared_array(loads.code[result].type, (tile[0] * (tile[1] + 1)).constant()));
  }
  const auto elements_at = [&](const Points& places) -> Registers {
    return [&, places](int point, int result) {
      return fmt::format("{}[{}]", arrays[result], source.text(places[point][0] * (tile[1] + 1) + places[point][1]));
    };
  };

  const auto most_lanes = [&](int axis) { return std::min({each, 8, static_cast<int>(tile[axis].constant())}); };
  const Points read = places_in(tile, 0, operand_lanes(source, halves.loads, across, most_lanes(0)), thread, threads);
  source.read(halves.loads, points_at(read), elements_at(read), {.awaits = true});
  source.line("BARRIER();");
  const Instruction& store = *std::ranges::find(node.epilogue.code, Op::store, &Instruction::op);
  const int fitting = std::min(most_lanes(1), 16 / static_cast<int>(size_of(source.buffer(store.source).type)));
  const Points written = places_in(tile, 1, vector_lanes(store, domain, last, fitting), thread, threads);
  source.read(halves.rest, points_at(written), {}, {}, elements_at(written));
  return source.finish(product(grid), threads, fmt::format("transposing map, tiles of {}x{}", tile[0], tile[1]));
}

}  // namespace marquet::core::gpu
