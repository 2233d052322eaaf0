#include "backends/cpu/products/tiling.hpp"

#include <cmath>

#include "backends/cpu/formula/locator.hpp"

namespace marquet::core::cpu {
namespace {

// Rough figures, in cycles and in bytes for each cycle, that hold within a factor of two on current processors.
constexpr double task_overhead = 1000, lone_bandwidth = 16;

// Cuts one axis a little finer. Axes with no halo go first, and the last is left long, as its points are neighbours.
bool refine(std::vector<Cut>& cuts, const std::vector<Slide>& slides) {
  Cut* best = nullptr;
  double best_merit = 0;
  for (size_t axis = 0; axis < cuts.size(); ++axis) {
    if (cuts[axis].parts == cuts[axis].units) continue;
    const bool is_last = axis + 1 == cuts.size();
    const double merit = static_cast<double>(cuts[axis].largest()) * (is_last                  ? 0.25
                                                                      : slides[axis].taps == 1 ? 1e6
                                                                                               : 1);
    if (merit > best_merit) best = &cuts[axis], best_merit = merit;
  }
  if (best == nullptr) return false;
  *best = Cut(best->extent, best->parts + 1 + best->parts / 8, best->unit);
  return true;
}

double estimate(const std::vector<Cut>& cuts, int64_t panel_parts, const std::vector<Slide>& slides,
                const Workload& work, const Binding& binding) {
  double boxes = 1, points = 1, largest = 1, inputs = 1;
  for (size_t axis = 0; axis < cuts.size(); ++axis) {
    const Cut& cut = cuts[axis];
    const double mean = static_cast<double>(cut.units * cut.unit) / static_cast<double>(cut.parts);
    boxes *= static_cast<double>(cut.parts);
    points *= mean;
    largest *= static_cast<double>(round_up(cut.largest(), cut.unit));
    inputs *= static_cast<double>(slides[axis].reach(cut.unit)) +
              (mean - static_cast<double>(cut.unit)) * static_cast<double>(slides[axis].stride);
  }
  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const double parts = real(panel_parts), level2 = real(binding.machine.level2_bytes);
  // Many cores share the way to the outer caches.
  const double outer_bandwidth = binding.threads > 4 ? lone_bandwidth / 2 : lone_bandwidth;
  const double rounds = std::ceil(real(work.groups) * boxes * parts / binding.threads);
  const double input_share = work.shares_input ? 1 : 1 / real(work.panels);
  const double held = inputs * real(work.input_bytes) * input_share + largest * real(work.working_bytes);
  const double weights = real(work.weight_bytes) / parts;

  double task = task_overhead + work.cycles / parts * (points + real(work.fewest_points) / 8);
  // Working memory that overflows a cache is read again from the next for every panel.
  if (held > real(binding.machine.level1_bytes))
    task += largest * real(work.working_bytes) * real(work.panels) / parts / 64;
  if (held > level2 / 2) task += (held - level2 / 2) * (1 + real(work.panels) / parts) / outer_bandwidth;
  // Weights that are prefetched cost a part of their time to arrive.
  const bool weights_stay = real(work.weight_bytes) + held < level2 * 0.75;
  const double weight_loads = weights_stay ? std::min(rounds, parts * real(work.groups)) : rounds;
  const double input_loads = work.shares_input ? std::ceil(rounds / parts) : rounds / parts;
  const double total =
      rounds * task + weight_loads * weights / outer_bandwidth / 2 + input_loads * inputs * work.input_cycles;
  // Threads do not finish together, and the last task is all that keeps the others waiting.
  return binding.threads == 1 ? total : total + task * (0.15 + (largest / points - 1));
}

}  // namespace

std::vector<Slide> slides_of(const Node& node, const Binding& binding) {
  const Contraction& contraction = *node.as<Contraction>();
  const Integers outputs = binding(node.domain), inputs = binding(contraction.input.shape);
  std::vector<Slide> slides{{outputs[1], inputs[1]}};
  bool is_pointwise = true;
  for (int n = 0; n < contraction.spatial_rank(); ++n) {
    const Slide slide{outputs[2 + n], inputs[2 + n], binding(contraction.weights.shape[2 + n]), contraction.strides[n],
                      contraction.dilations[n]};
    is_pointwise &= slide.taps == 1 && slide.stride == 1 && slide.inputs == slide.outputs;
    slides.push_back(slide);
  }
  const int64_t points = element_count(outputs) / outputs.front() / outputs.back();
  return is_pointwise ? std::vector<Slide>{{points, points}} : slides;
}

Coordinates pitches_of(const Coordinates& extents, int rank, int64_t innermost) {
  Coordinates pitches{};
  for (int axis = rank; axis-- > 0; innermost *= extents[axis]) pitches[axis] = innermost;
  return pitches;
}

int64_t Box::points() const { return element_count(std::span(size).first(rank)); }

const int64_t* Box::offsets(const Coordinates& pitches, Scratch& scratch) const {
  auto* const table = scratch.take<int64_t>(points());
  int64_t* next = table;
  const int64_t length = size[rank - 1], step = pitches[rank - 1];
  for_each_line(pitches, pitches,
                [&](int64_t offset, int64_t /*same*/) { next = count_up(offset, step, length, next); });
  return table;
}

std::span<const Strip> Box::strips(int64_t group, const Coordinates& extents, const Coordinates& room,
                                   Scratch& scratch) const {
  const Coordinates pitches = pitches_of(extents, rank);
  const int64_t length = size[rank - 1];
  int64_t start = group * pitches[0] * extents[0];
  for (int axis = 0; axis < rank; ++axis) start += first[axis] * pitches[axis];
  auto* const all = scratch.take<Strip>(points() / length);
  Strip* next = all;
  for_each_line(pitches, pitches_of(room, rank), [&](int64_t row, int64_t place) {
    if (next != all && next[-1].row + next[-1].count == start + row && next[-1].place + next[-1].count == place) {
      next[-1].count += length;
    } else {
      *next++ = {start + row, length, place};
    }
  });
  return {all, next};
}

Tiling::Tiling(std::vector<Slide> slides, const Workload& workload, const Binding& binding)
    : slides_(std::move(slides)),
      panels_(workload.panels, 1),
      groups_(workload.groups),
      shares_input_(workload.shares_input) {
  std::vector<Cut> cuts;
  for (const Slide& slide : slides_) cuts.emplace_back(slide.outputs, 1, slide.unit);
  // Between one box for all panels and one panel for each task, threads can share both the input and the weights.
  Integers panel_cuts{1};
  for (int64_t parts = 2; parts < binding.threads && parts < workload.panels; parts *= 2) {
    if (workload.panels % parts == 0) panel_cuts.push_back(parts);
  }
  panel_cuts.push_back(workload.panels);
  if (workload.keeps_panels_together) panel_cuts.resize(1);
  double best = HUGE_VAL;
  do {
    for (const int64_t parts : panel_cuts) {
      const double cycles = estimate(cuts, parts, slides_, workload, binding);
      if (cycles >= best) continue;
      best = cycles;
      cuts_ = cuts;
      panels_ = Cut(workload.panels, parts);
    }
  } while (refine(cuts, slides_));
  for (size_t axis = 0; axis < cuts_.size(); ++axis) {
    boxes_ *= cuts_[axis].parts;
    room_[axis] = round_up(cuts_[axis].largest(), cuts_[axis].unit);
    extents_[axis] = cuts_[axis].extent;
  }
}

std::optional<Tiling::Piece> Tiling::next_box(int64_t task) const {
  if (task + 1 == tasks() || (shares_input_ && (task + 1) % panels_.parts != 0)) return {};
  return (*this)[task + 1];
}

Tiling::Piece Tiling::operator[](int64_t task) const {
  Piece piece{task / panels_.parts, 0, {static_cast<int>(cuts_.size())}, panels_[task % panels_.parts]};
  piece.group = piece.number;
  for (size_t axis = cuts_.size(); axis-- > 0; piece.group /= cuts_[axis].parts) {
    const Range range = cuts_[axis][piece.group % cuts_[axis].parts];
    piece.box.first[axis] = range.first;
    piece.box.size[axis] = range.count;
  }
  return piece;
}

}  // namespace marquet::core::cpu
