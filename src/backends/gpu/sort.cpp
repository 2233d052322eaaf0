// A bitonic network over rows in shared memory. Every exchange puts the earlier element at the lower place, so places
// beyond the end of a row need no filler. Longer rows than this can hold are split by a pass.
#include <algorithm>
#include <bit>

#include "backends/gpu/schedules.hpp"

namespace marquet::core::gpu {
namespace {

// Sorts `values` and `origins` in blocks of `room` places, of which the first `length` are in use.
void write_network(KernelSource& source, int room, int places, int threads) {
  const auto& [input, descending] = *source.kernel().node.as<Sort>();
  source.open(fmt::format("KEEP_LOOP for (int run = 1; run < {}; run *= 2)", room));
  source.open("KEEP_LOOP for (int gap = run; gap > 0; gap /= 2)");
  source.open(fmt::format("UNROLL for (int first = 0; first < {}; first += {})", places / 2, threads));
  source.line("const int pair = first + thread, low = pair + (pair & -gap);");
  source.line("const int high = low ^ (gap == run ? 2 * run - 1 : gap);");
  source.open(fmt::format("if ((high & {}) < {})", room - 1, source.text(input.shape.back())));
  source.line("const {} left = values[low], right = values[high];", type_name(input.type()));
  source.line("const int left_origin = origins[low], right_origin = origins[high];");
  // The sort is stable, and NaN is the largest value.
  source.open(
      fmt::format("if (right_origin < left_origin ? ({0} <= {1}) | ({1} != {1}) : ({0} == {0}) & !({1} <= {0}))",
                  descending ? "left" : "right", descending ? "right" : "left"));
  source.line("values[low] = right, values[high] = left;");
  source.line("origins[low] = right_origin, origins[high] = left_origin;");
  for (int block = 0; block < 3; ++block) source.close();
  source.line("BARRIER();");
  source.close();
  source.close();
}

}  // namespace

Launch schedule_sort(KernelSource& source, const Machine& machine) {
  const Node& node = source.kernel().node;
  const Operand& input = node.as<Sort>()->input;
  const Expr length = input.shape.back();
  const int64_t most = machine.shared_bytes / static_cast<int64_t>(size_of(input.type()) + sizeof(int32_t));
  // A free length keeps one kernel throughout a bucket, which spans a factor of four.
  int room = length.is_constant() ? 2 : 4;
  while (room <= most && source.sizes().less(room, length)) room *= length.is_constant() ? 2 : 4;
  require(room <= most, "sorting rows of {} in one piece needs more than {} bytes of local memory",
          source.sizes().example(length), machine.shared_bytes);
  const int threads =
      static_cast<int>(std::bit_floor<unsigned>(std::min(std::clamp(room / 2, 32, 512), machine.threads)));
  const int places = std::max(room, 2 * threads), group_rows = places / room;

  const Shape rows = part_of(input.shape, 0, input.shape.size() - 1);
  const Expr groups = ceil_div(product(rows), group_rows), group = source.define("group", "GROUP", groups);
  const Expr thread = source.define("thread", "THREAD", threads);
  source.line("SHARED {}* const values = {};", type_name(input.type()), source.shared_array(input.type(), places));
  source.line("SHARED i32* const origins = {};", source.shared_array(i32, places));
  // Spare rows repeat the last one.
  const auto row_of = [&](Expr place) { return group * group_rows + place / room; };
  const auto point_of = [&](Expr place) {
    return joined(unflatten(min(row_of(place), product(rows) - 1), rows), {place % room});
  };
  Points points;
  for (int first = 0; first < places; first += threads) points.push_back(point_of(thread + first));
  source.line("UNROLL for (int n = 0; n < {}; n += {}) origins[n + thread] = (n + thread) & {};", places, threads,
              room - 1);
  source.read(input, points, [&](int point, int) { return fmt::format("values[thread + {}]", point * threads); },
              {.awaits = true});
  source.line("BARRIER();");
  write_network(source, room, places, threads);

  const Expr place = source.loop("turn", places / threads) * threads + thread;
  source.open(fmt::format("if ({})",
                          source.text(guards_of({row_of(place), place % room}, {product(rows), node.domain.back()}))));
  source.write({point_of(place)}, [&](int, int result) {
    return fmt::format("{}[{}]", result == 0 ? "values" : "origins", source.text(place));
  });
  source.close();
  source.close();
  return source.finish(groups, threads, fmt::format("bitonic sort, {} rows in a group", group_rows));
}

}  // namespace marquet::core::gpu
