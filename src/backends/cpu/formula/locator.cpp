#include "backends/cpu/formula/locator.hpp"

#include <bit>
#include <numeric>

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
  using Variable = std::function<const Number*(const Atom&, Scratch&)>;
  Evaluator(const Locator& locator, int64_t count, Variable variable)
      : locator_(locator), count_(count), variable_(std::move(variable)) {}

  void add(const Part& part, int64_t* sums, Scratch scratch) const {
    if (part.term != nullptr) return add(*part.term, locator_.unit_, sums, scratch);
    const Number* const positions = values(part.guard.position, scratch);
    const Number* const extents = values(part.guard.extent, scratch);
    locator_.kernels_->mark_outside(positions, extents, outside, count_, sums);
  }

 private:
  Number* combined(Op op, const Number* left, const Number* right, Scratch& scratch) const {
    auto* const out = scratch.take<Number>(count_);
    locator_.kernels_->compute(op, op == Op::less ? boolean : i64, i64, {left, right, count_, out});
    return out;
  }

  Number* values(Expr value, Scratch& scratch) const {
    auto* const sums = scratch.take<Number>(count_);
    locator_.kernels_->count_up(value.constant(), 0, count_, &sums->integer);
    for (const Term& term : value.terms()) add(term, 1, &sums->integer, scratch);
    return sums;
  }

  const Number* values(const Atom& atom, Scratch& scratch) const {
    if (atom.is_variable()) return variable_(atom, scratch);
    const Number *const left = values(atom.left, scratch), *const right = values(atom.right, scratch);
    if (atom.kind == Atom::minimum || atom.kind == Atom::maximum) {
      return combined(atom.kind == Atom::minimum ? Op::minimum : Op::maximum, left, right, scratch);
    }
    // An instruction's quotient rounds toward zero, and an expression's rounds down.
    const Number* const rest = combined(Op::remainder, left, right, scratch);
    const Number* const is_short = combined(Op::less, rest, values(Expr(0), scratch), scratch);
    if (atom.kind == Atom::quotient) {
      return combined(Op::subtract, combined(Op::divide, left, right, scratch), is_short, scratch);
    }
    return combined(Op::add, rest, combined(Op::multiply, is_short, right, scratch), scratch);
  }

  void add(const Term& term, int64_t scale, int64_t* sums, Scratch scratch) const {
    const Number* products = nullptr;
    for (const Atom* factor : term.factors) {
      if (factor->kind == Atom::symbol) {
        scale *= locator_.symbols_[factor->number];
      } else {
        const Number* const more = values(*factor, scratch);
        products = products != nullptr ? combined(Op::multiply, products, more, scratch) : more;
      }
    }
    if (products == nullptr) products = values(Expr(1), scratch);
    locator_.kernels_->add_multiples(products, term.coefficient * scale, count_, sums);
  }

  const Locator& locator_;
  int64_t count_;
  Variable variable_;
};

Locator::Locator(Expr position, const Guards& guards, int64_t unit, const Integers& extents, const Binding& binding,
                 std::span<const Spread> data)
    : unit_(unit),
      base_(position.constant() * unit),
      extents_(extents),
      symbols_(binding.symbols),
      kernels_(binding.machine.kernels.cells),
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
    const auto positions = [&](const Atom&, Scratch& scratch) {
      auto* const all = scratch.take<Number>(axis.extent);
      count_up(0, 1, axis.extent, &all->integer);
      return all;
    };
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

void Locator::fill(const Axis& axis, int64_t start, Range positions, int64_t* out) const {
  const int64_t step = axis.stride;
  start += positions.first * step;
  if (!axis.table.empty()) {
    const int64_t* const entries = axis.table.data() + positions.first;
    for (int64_t i = 0; i < positions.count; ++i, start += step) out[i] = start + entries[i];
  } else if (positions.count >= 32) {
    kernels_->count_up(start, step, positions.count, out);
  } else {
    count_up(start, step, positions.count, out);
  }
}

std::optional<Locator::Run> Locator::run() const {
  if (!irregular_[by_column].empty() || has_point_part()) return {};
  const Axis& axis = column_axis_;
  if (axis.table.empty()) return Run{{0, axis.extent}, 0, axis.stride};
  const auto first = std::ranges::find_if_not(axis.table, is_outside);
  const auto last = std::find_if(first, axis.table.end(), [&](int64_t entry) { return entry != *first; });
  if (first == last || !std::all_of(last, axis.table.end(), is_outside)) return {};
  return Run{{first - axis.table.begin(), last - first}, *first, axis.stride};
}

std::optional<std::pair<int64_t, int64_t>> Locator::even_rows() const {
  if (!is_contiguous_ || has_guards_ || is_irregular() || row_axes_.size() > 1 || !row_axes_[0].table.empty())
    return {};
  return std::pair(base_, row_axes_[0].stride);
}

// Where each row of a chunk lies along one of the axes that count rows.
void Locator::positions_along(int axis, const Chunk& chunk, Number* out) const {
  const int64_t period = std::accumulate(&extents_[axis + 1], &extents_.back(), int64_t{1}, std::multiplies());
  for (const Strip& strip : chunk.strips) {
    int64_t phase = strip.row % period, position = strip.row / period % extents_[axis];
    for (int64_t i = 0; i < strip.count; ++i) {
      out++->integer = position;
      if (++phase < period) continue;
      phase = 0;
      if (++position == extents_[axis]) position = 0;
    }
  }
}

void Locator::add_irregular(Spread spread, const Chunk& chunk, int64_t* out, Scratch scratch) const {
  const auto variable = [&](const Atom& atom, Scratch& inner) {
    if (atom.kind == Atom::datum) return chunk.spread_out(chunk.cells[atom.number], spread, inner);
    const Spread own = atom.number + 1 == std::ssize(extents_) ? by_column : by_row;
    auto* const positions = inner.take<Number>(chunk.count(own));
    if (own == by_column) count_up(chunk.columns.first, 1, chunk.columns.count, &positions->integer);
    if (own == by_row) positions_along(atom.number, chunk, positions);
    return chunk.spread_out({positions, own}, spread, inner);
  };
  const Evaluator evaluator(*this, chunk.count(spread), variable);
  for (const Part& part : irregular_[spread]) evaluator.add(part, out, scratch);
}

// The rows are counted over the axes up to `last`.
void Locator::fill_rows(size_t last, int64_t base, Range rows, int64_t* out, Scratch scratch) const {
  const Axis& axis = row_axes_[last];
  if (last == 0) return fill(axis, base, rows, out);
  const int64_t first_line = rows.first / axis.extent;
  const Range lines{first_line, divide_up(rows.end(), axis.extent) - first_line};
  auto* const starts = scratch.take<int64_t>(lines.count);
  fill_rows(last - 1, base, lines, starts, scratch);
  for (int64_t line = 0, first = rows.first - first_line * axis.extent, done = 0; done < rows.count;
       ++line, first = 0) {
    const int64_t count = std::min(rows.count - done, axis.extent - first);
    fill(axis, starts[line], {first, count}, out + done);
    done += count;
  }
}

void Locator::rows(const Chunk& chunk, int64_t* out, Scratch scratch) const {
  int64_t base = base_;
  if (!irregular_[by_nothing].empty()) add_irregular(by_nothing, chunk, &base, scratch);
  *out = base;
  if ((spread_ & by_row) == 0) return;
  int64_t* next = out;
  for (const Strip& strip : chunk.strips) {
    fill_rows(row_axes_.size() - 1, base, {strip.row, strip.count}, next, scratch);
    next += strip.count;
  }
  if (!irregular_[by_row].empty()) add_irregular(by_row, chunk, out, scratch);
}

void Locator::columns(const Chunk& chunk, int64_t* out, Scratch scratch) const {
  fill(column_axis_, 0, {chunk.columns.first, chunk.width(spread_)}, out);
  if (!irregular_[by_column].empty()) add_irregular(by_column, chunk, out, scratch);
}

void Locator::points(const Chunk& chunk, int64_t* out, Scratch scratch) const {
  const int64_t height = chunk.height(spread_), width = chunk.width(spread_);
  auto* const row_parts = scratch.take<int64_t>(height);
  rows(chunk, row_parts, scratch);
  if (width >= 32 && irregular_[by_column].empty()) {
    for (int64_t row = 0; row < height; ++row) fill(column_axis_, row_parts[row], chunk.columns, out + row * width);
  } else {
    auto* const column_parts = scratch.take<int64_t>(width);
    columns(chunk, column_parts, scratch);
    for (int64_t row = 0; width == 1 && row < height; ++row) out[row] = row_parts[row] + *column_parts;
    for (int64_t row = 0; width > 1 && row < height; ++row) {
      const int64_t start = row_parts[row];
      for (int64_t column = 0; column < width; ++column) out[row * width + column] = start + column_parts[column];
    }
  }
  if (has_point_part()) add_irregular(by_point, chunk, out, scratch);
}

}  // namespace marquet::core::cpu
