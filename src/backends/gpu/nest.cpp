#include "backends/gpu/nest.hpp"

#include <algorithm>
#include <bit>

#include "backends/gpu/indices.hpp"

namespace marquet::core::gpu {
namespace {

int64_t divide_up(int64_t left, int64_t right) { return (left + right - 1) / right; }
int power_of_two_below(int64_t value) { return static_cast<int>(std::bit_floor<uint64_t>(std::clamp<int64_t>(value, 1, 1024))); }

// Axes [first, last) from the slowest to the fastest, given those that should come last.
std::vector<int> axis_order(size_t first, size_t last, std::initializer_list<int> fastest) {
  std::vector<int> order;
  for (int axis = static_cast<int>(first); axis < static_cast<int>(last); ++axis) order.push_back(axis);
  for (const int axis : fastest) {
    if (std::erase(order, axis) > 0) order.push_back(axis);
  }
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
                    size_t domain_rank, int loads, int64_t bytes) {
  int64_t slots = 1, items = 1;
  int lanes = 1, domain_lanes = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    (axis < domain_rank ? slots : items) *= divide_up(source.estimate(shape[axis]), spread.lanes[axis]);
    lanes *= spread.lanes[axis];
    if (axis < domain_rank) domain_lanes = lanes;
  }
  const int most_unroll = std::clamp(loads / lanes, 1, 32);
  const int most_threads =
      power_of_two_below(std::min<int64_t>({machine.threads, 512, machine.shared_bytes / (bytes * domain_lanes)}));

  // Neighbouring threads read along the window if it is the contiguous direction, and else along the domain.
  const bool along_window = spread.fast_in_window >= 0 || slots == 1;
  spread.inner = along_window ? 1 : std::min({8, power_of_two_below(slots), most_threads});
  while (!along_window && spread.inner > 2 && slots / spread.inner < machine.units) spread.inner /= 2;
  if (along_window) spread.width = std::min({32, power_of_two_below(items / 2), most_threads});
  // Sharing costs an exchange, which is about as slow as another round of loads.
  const int64_t worth_sharing = along_window ? std::min(most_unroll, 4) : most_unroll;
  const auto wants_more = [&] {
    const int64_t share = divide_up(items, spread.width);
    return (share > worth_sharing && slots * spread.width < busy_threads(machine)) ||
           (along_window && share > most_unroll);
  };
  while (spread.width * spread.inner * 2 <= most_threads && wants_more()) spread.width *= 2;
  if (spread.width == 1) spread.inner = 1;
  spread.unroll = choose_unroll(divide_up(items, spread.width), most_unroll);

  spread.threads = std::min(256, most_threads);
  while (spread.threads > 64 && slots * spread.width < int64_t{spread.threads} * machine.units * 2) spread.threads /= 2;
  spread.threads = std::max(spread.threads, spread.width * spread.inner);
  return spread;
}

Nest::Nest(KernelSource& source, Shape shape, size_t domain_rank, Spread spread)
    : source_(source), shape_(std::move(shape)), domain_rank_(domain_rank), spread_(std::move(spread)) {
  for (size_t axis = 0; axis < shape_.size(); ++axis) blocks_.push_back(ceil_div(shape_[axis], spread_.lanes[axis]));
  if (spread_.across >= 0) {
    patch_fast_ = std::min(8, power_of_two_below(source.estimate(blocks_[spread_.fast])));
    patch_across_ = std::min(32 / patch_fast_, power_of_two_below(source.estimate(blocks_[spread_.across])));
    blocks_[spread_.fast] = ceil_div(blocks_[spread_.fast], patch_fast_);
    blocks_[spread_.across] = ceil_div(blocks_[spread_.across], patch_across_);
  }
  slots_ = product(part_of(blocks_, 0, domain_rank)) * patch_fast_ * patch_across_;
  const Expr items = product(part_of(blocks_, domain_rank, blocks_.size()));
  const int step_items = spread_.width * spread_.unroll;
  const bool fits = source.estimate(items) <= step_items && source.sizes().less(items, step_items + 1);
  steps_ = fits ? 1 : ceil_div(items, step_items);

  const Expr thread = source.define("thread", "THREAD", spread_.threads);
  member_ = thread / spread_.inner % spread_.width;
  const Expr slot_in_group = thread / (spread_.inner * spread_.width) * spread_.inner + thread % spread_.inner;
  source.line("const idx slot = (idx)GROUP * {} + {};", spread_.threads / spread_.width, source.text(slot_in_group));
  // Threads that exchange values must all stay, so the spare ones repeat the last slot.
  if (spread_.width == 1) source.line("if (slot >= {}) return;", source.text(slots_));
  const std::string own = spread_.width == 1 ? "slot" : fmt::format("lesser(slot, {})", source.text(slots_ - 1));
  points_ = block_at(place(source.define("own", own, slots_)), 0, domain_rank);
}

Index Nest::place(Expr slot) const {
  const std::vector<int> order = axis_order(0, domain_rank_, {spread_.across, spread_.fast});
  Shape extents;
  for (const int axis : order) extents.push_back(blocks_[axis]);
  const Index digits = unflatten(slot, joined(extents, {patch_across_, patch_fast_}));
  Index blocks(domain_rank_);
  for (size_t digit = 0; digit < order.size(); ++digit) blocks[order[digit]] = digits[digit];
  if (spread_.across >= 0) {
    blocks[spread_.across] = blocks[spread_.across] * patch_across_ + digits[order.size()];
    blocks[spread_.fast] = blocks[spread_.fast] * patch_fast_ + digits[order.size() + 1];
  }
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
  const std::vector<int> order = axis_order(domain_rank_, shape_.size(), {spread_.fast_in_window});
  Shape extents;
  for (const int axis : order) extents.push_back(blocks_[axis]);
  Points whole;
  for (Index point : points_) {
    point.resize(shape_.size());
    for (int turn = 0; turn < spread_.unroll; ++turn) {
      const Index digits = digits_of((step * spread_.unroll + turn) * spread_.width + member_, extents);
      for (size_t digit = 0; digit < order.size(); ++digit) point[order[digit]] = digits[digit];
      for (Index& lane : block_at(point, domain_rank_, shape_.size())) whole.push_back(std::move(lane));
    }
  }
  body(whole);
  if (!is_single_step()) source_.close();
}

void Nest::declare(Type type, std::string_view name, size_t count, std::string_view value) {
  source_.line("{} {}[{}];", type_name(type), name, count);
  if (!value.empty()) source_.line("UNROLL for (int n = 0; n < {}; ++n) {}[n] = {};", count, name, value);
}

void Nest::combine(Type type, std::string_view name, Op fold) {
  const std::string each_point = fmt::format("UNROLL for (int n = 0; n < {}; ++n)", points_.size());
  const std::string mine = fmt::format("{}[n]", name);
  const auto fold_in = [&](const std::string& other) {
    source_.open(each_point);
    source_.line("const {} other = {};", type_name(type), other);
    write_fold(source_, fold, type, mine, "other");
    source_.close();
  };
  const int end = spread_.inner * spread_.width;
  int stride = spread_.inner;
  for (; stride < std::min(end, source_.dialect().shuffle_width); stride *= 2) {
    fold_in(fmt::format("shuffle_xor({}, {})", mine, stride));
  }
  while (stride < end) {
    std::string& shared = exchanges_[type];
    if (shared.empty()) shared = source_.shared_array(type, std::ssize(points_) * spread_.threads);
    const int count = std::min(end / stride, points_.size() <= 2 ? 16 : 8);
    source_.line("{} {}[n * {} + thread] = {};", each_point, shared, spread_.threads, mine);
    source_.line("BARRIER();");
    // All fold in the same order, so that they get the same bits.
    const std::string first = fmt::format("n * {} + (thread & ~{})", spread_.threads, (count - 1) * stride);
    source_.line("{} {} = {}[{}];", each_point, mine, shared, first);
    source_.open(fmt::format("UNROLL for (int m = 1; m < {}; ++m)", count));
    fold_in(fmt::format("{}[{} + m * {}]", shared, first, stride));
    source_.close();
    source_.line("BARRIER();");
    stride *= count;
  }
}

void Nest::open_owners(bool once) {
  if (spread_.width == 1) return source_.open();
  source_.open(fmt::format("if (slot == own{})", once ? fmt::format(" && {} == 0", source_.text(member_)) : ""));
}

Launch Nest::finish(std::string_view kind) {
  std::string schedule = fmt::format("{}, {} at a time", kind, points_.size() * step_points());
  if (spread_.width > 1) schedule += fmt::format(", shared by {} threads", spread_.width);
  return source_.finish(ceil_div(slots_, spread_.threads / spread_.width), spread_.threads, schedule);
}

void write_fold(KernelSource& source, Op fold, Type type, const std::string& into, const std::string& value) {
  source.line("{} = {};", into, spell(fold, type, type, std::array{into, value}));
}

}  // namespace marquet::core::gpu
