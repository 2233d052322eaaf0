#include "backends/cpu/formula/locator.hpp"

#include <bit>
#include <numeric>

#include "backends/cpu/formula/cells.hpp"

namespace marquet::core::cpu {
namespace {

constexpr int64_t longest_table = 1 << 16;

// The variables that an expression uses.
struct Uses {
  std::span<const Spread> data;
  uint64_t axes = 0;
  std::optional<Spread> data_spread = {};

  void add(Expr value) {
    for (const Term& term : value.terms()) add(term);
  }
  void add(const Term& term) {
    for (const Atom* atom : term.factors) {
      if (atom->kind == Atom::axis) axes |= uint64_t{1} << atom->number;
      if (atom->kind == Atom::datum) data_spread = data_spread.value_or(by_nothing) | data[atom->number];
      if (!atom->is_variable()) add(atom->left), add(atom->right);
    }
  }
};

// The term divided by its one axis, or all of it if it has none, provided that what remains is a size.
std::optional<int64_t> linear_factor(const Term& term, std::span<const int64_t> symbols) {
  int64_t factor = term.coefficient;
  int axes = 0;
  for (const Atom* atom : term.factors) {
    if (atom->kind == Atom::axis) {
      if (++axes > 1) return {};
      continue;
    }
    const Expr size = to_expr(*atom);
    if (size.axes() != 0 || size.uses_data()) return {};
    factor *= evaluate(size, {.symbols = symbols});
  }
  return factor;
}

}  // namespace

// Evaluates expressions at `count` points at once.
class Locator::Evaluator {
 public:
  using Variable = std::function<void(const Atom&, int64_t* out, Scratch)>;
  Evaluator(const Locator& locator, int64_t count, Variable variable)
      : locator_(locator), count_(count), variable_(std::move(variable)) {}

  void add(const Part& part, int64_t* sums, Scratch scratch) const {
    if (part.term != nullptr) return add(*part.term, locator_.unit_, sums, scratch);
    const int64_t* const positions = values(part.guard.position, scratch);
    const int64_t* const extents = values(part.guard.extent, scratch);
    for (int64_t i = 0, count = count_; i < count; ++i) {
      sums[i] += positions[i] < 0 || positions[i] >= extents[i] ? outside : 0;
    }
  }

 private:
  int64_t* filled(int64_t value, Scratch& scratch) const {
    auto* const all = scratch.take<int64_t>(count_);
    std::fill_n(all, count_, value);
    return all;
  }

  int64_t* values(Expr value, Scratch& scratch) const {
    int64_t* const sums = filled(value.constant(), scratch);
    for (const Term& term : value.terms()) add(term, 1, sums, scratch);
    return sums;
  }

  const int64_t* values(const Atom& atom, Scratch& scratch) const {
    if (atom.kind == Atom::symbol) return filled(locator_.symbols_[atom.number], scratch);
    if (atom.is_variable()) {
      auto* const all = scratch.take<int64_t>(count_);
      variable_(atom, all, scratch);
      return all;
    }
    int64_t* const left = values(atom.left, scratch);
    const int64_t* const right = values(atom.right, scratch);
    const auto combine = [&](auto function) { std::transform(left, left + count_, right, left, function); };
    if (atom.kind == Atom::minimum) combine([](int64_t x, int64_t y) { return std::min(x, y); });
    if (atom.kind == Atom::maximum) combine([](int64_t x, int64_t y) { return std::max(x, y); });
    if (atom.kind == Atom::quotient) combine(floor_quotient);
    if (atom.kind == Atom::remainder) combine([](int64_t x, int64_t y) { return x - floor_quotient(x, y) * y; });
    return left;
  }

  void add(const Term& term, int64_t scale, int64_t* sums, Scratch scratch) const {
    int64_t* const products = filled(term.coefficient * scale, scratch);
    for (const Atom* factor : term.factors) {
      std::transform(products, products + count_, values(*factor, scratch), products, std::multiplies());
    }
    std::transform(sums, sums + count_, products, sums, std::plus());
  }

  const Locator& locator_;
  int64_t count_;
  Variable variable_;
};

Locator::Locator(Expr position, const Guards& guards, int64_t unit, const Integers& extents,
                 std::span<const int64_t> symbols, std::span<const Spread> data)
    : unit_(unit),
      base_(position.constant() * unit),
      extents_(extents),
      symbols_(symbols),
      has_guards_(!guards.empty()) {
  for (size_t axis = 0; axis + 1 < extents.size(); ++axis) row_axes_.push_back({extents[axis]});
  column_axis_ = {extents.back()};
  for (const Term& term : position.terms()) add_part({&term, {}}, data);
  for (const Guard& guard : guards) add_part({nullptr, guard}, data);
  is_contiguous_ = column_axis_.table.empty() && (column_axis_.stride == unit || extents.back() == 1) &&
                   irregular_[by_column].empty() && !has_point_part();
  join_row_axes();
}

void Locator::add_part(const Part& part, std::span<const Spread> data) {
  Uses uses{data};
  if (part.term != nullptr) uses.add(*part.term);
  uses.add(part.guard.position);
  uses.add(part.guard.extent);
  const uint64_t column_bit = uint64_t{1} << row_axes_.size();
  const Spread spread = ((uses.axes & ~column_bit) != 0 ? by_row : by_nothing) |
                        ((uses.axes & column_bit) != 0 ? by_column : by_nothing) |
                        uses.data_spread.value_or(by_nothing);
  spread_ = spread_ | spread;
  if (uses.data_spread || std::popcount(uses.axes) > 1) return irregular_[spread].push_back(part);

  const std::optional<int64_t> factor = part.term != nullptr ? linear_factor(*part.term, symbols_) : std::nullopt;
  if (uses.axes == 0) {
    if (factor) base_ += *factor * unit_;
    if (!factor) irregular_[spread].push_back(part);
    return;
  }
  Axis& axis = uses.axes == column_bit ? column_axis_ : row_axes_[std::countr_zero(uses.axes)];
  if (factor) {
    axis.stride += *factor * unit_;
  } else if (axis.extent > longest_table) {
    irregular_[spread].push_back(part);
  } else {
    axis.table.resize(axis.extent);
    const auto positions = [&](const Atom&, int64_t* out, Scratch) { count_up(0, 1, axis.extent, out); };
    Evaluator(*this, axis.extent, positions).add(part, axis.table.data(), Scratch::of_this_thread());
  }
}

// Fewer and longer axes mean fewer divisions.
void Locator::join_row_axes() {
  std::vector<Axis> joined;
  for (Axis& axis : row_axes_) {
    if (axis.extent == 1) {
      base_ += axis.at(0);
    } else if (!joined.empty() && joined.back().table.empty() && axis.table.empty() &&
               joined.back().stride == axis.stride * axis.extent) {
      joined.back() = {joined.back().extent * axis.extent, axis.stride};
    } else {
      joined.push_back(std::move(axis));
    }
  }
  if (joined.empty()) joined.push_back({1});
  row_axes_ = std::move(joined);
}

void Locator::Axis::fill(int64_t start, Range positions, int64_t* out) const {
  const int64_t step = stride;
  start += positions.first * step;
  if (table.empty()) {
    count_up(start, step, positions.count, out);
  } else {
    const int64_t* const entries = table.data() + positions.first;
    for (int64_t i = 0; i < positions.count; ++i, start += step) out[i] = start + entries[i];
  }
}

void Locator::add_irregular(Spread spread, const Chunk& chunk, int64_t* out, Scratch scratch) const {
  const auto variable = [&](const Atom& atom, int64_t* values, Scratch inner) {
    Cells cells;
    if (atom.kind == Atom::datum) {
      cells = chunk.cells[atom.number];
    } else if (atom.number + 1 == std::ssize(extents_)) {
      cells = {inner.take<Number>(chunk.columns.count), by_column};
      for (int64_t i = 0; i < chunk.columns.count; ++i) cells.data[i].integer = chunk.columns.first + i;
    } else {
      cells = {inner.take<Number>(chunk.rows), by_row};
      const int64_t period =
          std::accumulate(&extents_[atom.number + 1], &extents_.back(), int64_t{1}, std::multiplies());
      Number* next = cells.data;
      for (const Strip& strip : chunk.strips) {
        for (int64_t i = 0; i < strip.count; ++i) next++->integer = (strip.row + i) / period % extents_[atom.number];
      }
    }
    const Number* const all = spread_out(cells, spread, chunk, inner);
    for (int64_t i = 0; i < chunk.count(spread); ++i) values[i] = all[i].integer;
  };
  const Evaluator evaluator(*this, chunk.count(spread), variable);
  for (const Part& part : irregular_[spread]) evaluator.add(part, out, scratch);
}

void Locator::rows(const Chunk& chunk, int64_t* out, Scratch scratch) const {
  int64_t base = base_;
  if (!irregular_[by_nothing].empty()) add_irregular(by_nothing, chunk, &base, scratch);
  *out = base;
  if ((spread_ & by_row) == 0) return;
  const Axis& last = row_axes_.back();
  int64_t* next = out;
  for (const Strip& strip : chunk.strips) {
    if (row_axes_.size() == 1) {
      last.fill(base, {strip.row, strip.count}, next);
      next += strip.count;
      continue;
    }
    for (int64_t line = strip.row / last.extent, first = strip.row % last.extent, left = strip.count; left > 0;
         ++line) {
      int64_t start = base, rest = line;
      for (size_t axis = row_axes_.size() - 2; axis > 0; rest /= row_axes_[axis--].extent) {
        start += row_axes_[axis].at(rest % row_axes_[axis].extent);
      }
      const int64_t count = std::min(left, last.extent - first);
      last.fill(start + row_axes_[0].at(rest), {first, count}, next);
      next += count;
      left -= count;
      first = 0;
    }
  }
  if (!irregular_[by_row].empty()) add_irregular(by_row, chunk, out, scratch);
}

void Locator::columns(const Chunk& chunk, int64_t* out, Scratch scratch) const {
  column_axis_.fill(0, {chunk.columns.first, chunk.width(spread_)}, out);
  if (!irregular_[by_column].empty()) add_irregular(by_column, chunk, out, scratch);
}

void Locator::points(const Chunk& chunk, int64_t* out, Scratch scratch) const {
  const int64_t height = chunk.height(spread_), width = chunk.width(spread_);
  auto* const row_parts = scratch.take<int64_t>(height);
  auto* const column_parts = scratch.take<int64_t>(width);
  rows(chunk, row_parts, scratch);
  columns(chunk, column_parts, scratch);
  for (int64_t row = 0; row < height; ++row) {
    const int64_t start = row_parts[row];
    for (int64_t column = 0; column < width; ++column) out[row * width + column] = start + column_parts[column];
  }
  if (has_point_part()) add_irregular(by_point, chunk, out, scratch);
}

}  // namespace marquet::core::cpu
