#include "backends/gpu/nest.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "backends/gpu/indices.hpp"

namespace marquet::core::gpu {
namespace {

int power_of_two_below(int64_t value) {
  return static_cast<int>(std::bit_floor<uint64_t>(std::clamp<int64_t>(value, 1, 1024)));
}

constexpr int sector_bytes = 32, line_bytes = 128;
// The most partial results that a thread folds in one go.
constexpr int most_parts = 16;

// Axes [first, last) from the slowest to the fastest.
std::vector<int> axis_order(size_t first, size_t last, int fastest) {
  std::vector<int> order;
  for (int axis = static_cast<int>(first); axis < static_cast<int>(last); ++axis) order.push_back(axis);
  if (std::erase(order, fastest) > 0) order.push_back(fastest);
  return order;
}

// Prefers equal steps, which need no guard.
int choose_unroll(int64_t blocks, int most) {
  if (blocks <= most) return static_cast<int>(blocks);
  for (int unroll = most; unroll > most / 3; --unroll) {
    if (blocks % unroll == 0) return unroll;
  }
  return most;
}

}  // namespace

Spread fill_machine(Spread spread, const KernelSource& source, const Machine& machine, const Shape& shape,
                    size_t domain_rank, const Work& work) {
  int64_t slots = 1, items = 1;
  int lanes = 1, domain_lanes = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    (axis < domain_rank ? slots : items) *= divide_up(source.estimate(shape[axis]), spread.lanes[axis]);
    lanes *= spread.lanes[axis];
    if (axis < domain_rank) domain_lanes = lanes;
  }
  const int most_unroll = std::clamp(work.most_points / lanes, 1, work.most_blocks);
  const int64_t shared_bytes = work.fold_bytes * domain_lanes * 2;
  const int most_threads =
      power_of_two_below(std::min<int64_t>({machine.threads, 512, machine.shared_bytes / shared_bytes}));
  const int group_threads = std::min(machine.aims.group_threads, most_threads);

  // Neighbouring threads read along the window if it is the contiguous direction, and else along the domain.
  const bool along_window = spread.fast_in_window >= 0 || slots == 1;
  if (along_window) {
    spread.width = std::min({32, power_of_two_below(items / 2), most_threads});
  } else {
    const int bytes = (spread.fast >= 0 ? spread.lanes[spread.fast] : 1) * work.element_bytes;
    spread.inner = power_of_two_below(std::min<int64_t>({line_bytes / bytes, 32, slots, group_threads}));
    const int64_t held = int64_t{most_unroll} * group_threads * machine.cluster;
    // Parts of lines cost bandwidth, so much data is better spread over the units by clusters.
    const int groups = slots * items > busy_threads(machine) * 8 ? machine.cluster : 1;
    while (spread.inner * bytes > sector_bytes && (slots * groups < int64_t{spread.inner} * machine.units ||
                                                   (work.holds_window && items * spread.inner > held))) {
      spread.inner /= 2;
    }
  }

  const auto share = [&] { return divide_up(items, int64_t{spread.width} * spread.cluster); };
  // Whether twice the threads should share a window, at the price of an exchange that is worth so many points.
  const auto wants_more = [&](int price) {
    if ((along_window || work.holds_window) && share() > most_unroll) return true;
    return share() > 1 && share() * lanes > price && slots * spread.width * spread.cluster < busy_threads(machine);
  };
  const int price = machine.aims.thread_points * (along_window ? 1 : 2);
  while (spread.width * spread.inner < group_threads && wants_more(price)) spread.width *= 2;
  const bool needs_groups = work.holds_window || slots < int64_t{spread.inner} * machine.units;
  if (needs_groups && share() * lanes > 64) {
    while (spread.cluster < machine.cluster && wants_more(price)) spread.cluster *= 2;
  }
  while (spread.width * spread.inner < most_threads && wants_more(2 * price)) spread.width *= 2;
  if (spread.width == 1) spread.inner = 1;
  spread.unroll = choose_unroll(share(), most_unroll);

  spread.threads = spread.cluster > 1 ? 1 : group_threads;
  while (spread.threads > 64 && slots * spread.width < int64_t{spread.threads} * machine.units * 2) spread.threads /= 2;
  spread.threads = std::max(spread.threads, spread.width * spread.inner);
  return spread;
}

Nest::Nest(KernelSource& source, Shape shape, size_t domain_rank, Spread spread)
    : source_(source), shape_(std::move(shape)), domain_rank_(domain_rank), spread_(std::move(spread)) {
  for (size_t axis = 0; axis < shape_.size(); ++axis) blocks_.push_back(ceil_div(shape_[axis], spread_.lanes[axis]));
  slots_ = product(part_of(blocks_, 0, domain_rank));
  const Expr items = product(part_of(blocks_, domain_rank, blocks_.size()));
  const int step_items = spread_.width * spread_.cluster * spread_.unroll;
  const bool fits = source.estimate(items) <= step_items && source.sizes().less(items, step_items + 1);
  steps_ = fits ? 1 : ceil_div(items, step_items);

  const Expr thread = source.define("thread", "THREAD", spread_.threads);
  member_ = thread / spread_.inner % spread_.width;
  slot_in_group_ = thread / (spread_.inner * spread_.width) * spread_.inner + thread % spread_.inner;
  if (spread_.cluster > 1) {
    group_in_cluster_ = source.define("rank", fmt::format("GROUP % {}", spread_.cluster), spread_.cluster);
    // A group's shared memory exists only once it has started.
    source.line("CLUSTER_BARRIER();");
  }
  source.line("const idx slot = (idx)(GROUP / {}) * {} + {};", spread_.cluster, spread_.threads / spread_.width,
              source.text(slot_in_group_));
  // Threads that exchange values must all stay, so the spare ones repeat the last slot.
  if (!is_shared()) source.line("if (slot >= {}) return;", source.text(slots_));
  const std::string own = is_shared() ? fmt::format("lesser(slot, {})", source.text(slots_ - 1)) : "slot";
  points_ = block_at(place(source.define("own", own, slots_)), 0, domain_rank);
}

Index Nest::place(Expr slot) const {
  const std::vector<int> order = axis_order(0, domain_rank_, spread_.fast);
  Shape extents;
  for (const int axis : order) extents.push_back(blocks_[axis]);
  const Index digits = unflatten(slot, extents);
  Index blocks(domain_rank_);
  for (size_t digit = 0; digit < order.size(); ++digit) blocks[order[digit]] = digits[digit];
  return blocks;
}

Points Nest::block_at(Index blocks, size_t first_axis, size_t last_axis) const {
  for (size_t axis = first_axis; axis < last_axis; ++axis) blocks[axis] = blocks[axis] * spread_.lanes[axis];
  Points points{blocks};
  for (size_t axis = first_axis; axis < last_axis; ++axis) {
    points = along(points, static_cast<int>(axis), spread_.lanes[axis]);
  }
  return points;
}

int Nest::step_points() const {
  int count = spread_.unroll;
  for (size_t axis = domain_rank_; axis < shape_.size(); ++axis) count *= spread_.lanes[axis];
  return count;
}

void Nest::each_step(const std::function<void(const Points&)>& body) {
  const Expr step = is_single_step() ? 0 : source_.loop("step", steps_);
  const std::vector<int> order = axis_order(domain_rank_, shape_.size(), spread_.fast_in_window);
  Shape extents;
  for (const int axis : order) extents.push_back(blocks_[axis]);
  Points whole;
  for (Index point : points_) {
    point.resize(shape_.size());
    for (int turn = 0; turn < spread_.unroll; ++turn) {
      const Expr round = (step * spread_.unroll + turn) * spread_.cluster + group_in_cluster_;
      const Index digits = digits_of(round * spread_.width + member_, extents);
      for (size_t digit = 0; digit < order.size(); ++digit) point[order[digit]] = digits[digit];
      for (Index& lane : block_at(point, domain_rank_, shape_.size())) whole.push_back(std::move(lane));
    }
  }
  body(whole);
  if (!is_single_step()) source_.close();
}

std::function<void()> Nest::fold_steps(const Registers& results,
                                       const std::function<void(const Points&, const Load&)>& body) {
  const Node& node = source_.kernel().node;
  const auto epilogue = std::make_shared<FormulaText>(source_, node.epilogue, node.domain, points_, results);
  // After a loop, the epilogue's loads are soon done; before it, they would hold registers all the while.
  if (!is_single_step()) source_.line("AWAIT_INPUTS();");
  each_step([&](const Points& points) {
    body(points, [&](std::vector<FormulaText*> formulas) {
      if (is_single_step()) formulas.push_back(epilogue.get());
      start_formulas(source_, formulas, is_single_step());
    });
  });
  return [epilogue, is_started = is_single_step(), &source = source_] {
    if (!is_started) start_formulas(source, {epilogue.get()}, false);
    epilogue->write_rest();
  };
}

void Nest::declare(Type type, std::string_view name, size_t count, std::string_view value) {
  source_.line("{} {}[{}];", type_name(type), name, count);
  if (!value.empty()) source_.line("UNROLL for (int n = 0; n < {}; ++n) {}[n] = {};", count, name, value);
}

// All threads fold in the same order, so that they get the same bits.
void Nest::fold_parts(Type type, Op fold, const std::string& into, const Partials& partials, const std::string& first,
                      int stride) {
  source_.line("{} = {}[{}];", into, partials.array, first);
  source_.open(fmt::format("UNROLL for (int m = 1; m < {}; ++m)", partials.parts * partials.columns / stride));
  source_.line("const {} other = {}[{} + m * {}];", type_name(type), partials.array, first, stride);
  write_fold(source_, fold, type, into, "other");
  source_.close();
}

// Folds down to so many parts, and gives them to each of `groups`.
Nest::Partials Nest::fewer_parts(Type type, Op fold, const Partials& partials, int parts, int groups) {
  const int count = parts * partials.columns;
  const Partials next{source_.shared_array(type, int64_t{count} * groups), parts * groups, partials.columns};
  source_.open(fmt::format("UNROLL for (int first = 0; first < {}; first += {})", count, spread_.threads));
  source_.line("const int n = first + thread;");
  source_.line("if (n >= {}) break;", count);
  source_.line("{} part;", type_name(type));
  fold_parts(type, fold, "part", partials, "n", count);
  if (groups == 1) {
    source_.line("{}[n] = part;", next.array);
  } else {
    source_.line("UNROLL for (int m = 0; m < {}; ++m) *in_group(&{}[rank * {} + n], m) = part;", groups, next.array,
                 count);
  }
  source_.close();
  source_.line("{}BARRIER();", groups == 1 ? "" : "CLUSTER_");
  return next;
}

void Nest::combine(Type type, std::string_view name, size_t values, Op fold) {
  const int count = static_cast<int>(values), columns = spread_.threads / spread_.width * count;
  const std::string each_point = fmt::format("UNROLL for (int n = 0; n < {}; ++n)", count);
  const std::string mine = fmt::format("{}[n]", name);
  int agreeing = 1;  // Members that hold the same value.
  for (; agreeing < spread_.width && agreeing * spread_.inner < source_.dialect().shuffle_width; agreeing *= 2) {
    source_.open(each_point);
    source_.line("const {} other = shuffle_xor({}, {});", type_name(type), mine, agreeing * spread_.inner);
    write_fold(source_, fold, type, mine, "other");
    source_.close();
  }
  if (agreeing == spread_.width * spread_.cluster) return;

  const int parts = spread_.width / agreeing;
  Partials partials{source_.shared_array(type, int64_t{parts} * columns), parts, columns};
  const std::string column = source_.text(slot_in_group_ * count) + " + n";
  source_.open(fmt::format("if ({} == 0)", source_.text(member_ % agreeing)));
  source_.line("{} {}[{} + {}] = {};", each_point, partials.array, source_.text(member_ / agreeing * columns), column,
               mine);
  source_.close();
  source_.line("BARRIER();");
  for (int groups = spread_.cluster; groups > 1 || (partials.parts > 1 && partials.parts * count > most_parts);) {
    const int left = std::max(1, partials.parts / most_parts);
    partials = fewer_parts(type, fold, partials, left, left == 1 ? std::exchange(groups, 1) : 1);
  }
  source_.open(each_point);
  fold_parts(type, fold, mine, partials, column, columns);
  source_.close();
}

void Nest::open_owners(bool once) {
  if (!is_shared()) return source_.open();
  const std::string first = fmt::format(" && {} == 0", source_.text(member_ + group_in_cluster_));
  source_.open(fmt::format("if (slot == own{})", once ? first : ""));
}

Launch Nest::finish(std::string_view kind) {
  std::string schedule = fmt::format("{}, {} at a time", kind, points_.size() * step_points());
  if (is_shared()) schedule += fmt::format(", shared by {} threads", spread_.width);
  if (spread_.cluster > 1) schedule += fmt::format(" in each of {} groups", spread_.cluster);
  return source_.finish(ceil_div(slots_, spread_.threads / spread_.width) * spread_.cluster, spread_.threads, schedule,
                        spread_.cluster);
}

void write_fold(KernelSource& source, Op fold, Type type, const std::string& into, const std::string& value) {
  source.line("{} = {};", into, spell(fold, type, type, std::array{into, value}));
}

}  // namespace marquet::core::gpu
