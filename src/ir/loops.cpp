#include "ir/loops.hpp"

#include <algorithm>
#include <numeric>

namespace marquet::core {
namespace {

struct Split {
  int axis;
  Expr inner;
};

std::optional<Split> find_split(Expr use, const Shape& shape) {
  for (const Term& term : use.terms()) {
    for (const Atom* atom : term.factors) {
      if (atom->is_variable() || atom->left.axes() == 0) continue;
      if (const std::optional<Split> inner = find_split(atom->left, shape)) return inner;
      if (atom->kind != Atom::quotient && atom->kind != Atom::remainder) continue;
      for (int axis = 0; axis < std::ssize(shape); ++axis) {
        const std::optional<Expr> inner = exact_quotient(atom->right, stride_along(atom->left, axis).value_or(0));
        if (!inner || *inner == 1 || *inner == shape[axis] || inner->axes() != 0 || !always_at_most(1, *inner))
          continue;
        if (exact_quotient(shape[axis], *inner)) return Split{axis, *inner};
      }
    }
  }
  return {};
}

// A loop nest being changed, with the expressions that use its axes kept up to date.
struct Nest {
  Renesting change;
  std::vector<Expr> uses;

  Nest(const Shape& shape, std::vector<Expr> all_uses) : change{shape, axes_of(shape)}, uses(std::move(all_uses)) {}
  int rank() const { return static_cast<int>(change.shape.size()); }

  void apply(const Renesting& step) {
    change.shape = step.shape;
    for (Expr& position : change.positions) position = substitute(position, step.positions);
    for (Expr& use : uses) use = substitute(use, step.positions);
  }

  // Returns the axis that became two, or -1.
  int split_once() {
    for (const Expr use : uses) {
      const std::optional<Split> split = find_split(use, change.shape);
      if (!split || rank() >= 32) continue;
      Renesting step{change.shape, {}};
      step.shape[split->axis] = *exact_quotient(step.shape[split->axis], split->inner);
      step.shape.insert(step.shape.begin() + split->axis + 1, split->inner);
      step.positions = axes_of(step.shape);
      step.positions[split->axis] = step.positions[split->axis] * split->inner + step.positions[split->axis + 1];
      step.positions.erase(step.positions.begin() + split->axis + 1);
      apply(step);
      return split->axis;
    }
    return -1;
  }

  // Keeps only the axes in `order`; the others must have extent 1.
  void reorder(const std::vector<int>& order) {
    Renesting step{{}, Index(rank())};
    for (const int axis : order) {
      step.positions[axis] = Expr::axis(static_cast<int>(step.shape.size()), change.shape[axis]);
      step.shape.push_back(change.shape[axis]);
    }
    apply(step);
  }

  // Joins an axis with the next, unless some use would then have to divide to tell them apart.
  bool merge(int outer) {
    const Expr inner_extent = change.shape[outer + 1];
    for (const Expr use : uses) {
      const std::optional<Expr> inner = stride_along(use, outer + 1);
      if (!inner || stride_along(use, outer) != *inner * inner_extent) return false;
    }
    Renesting step{change.shape, {}};
    step.shape[outer] = step.shape[outer] * inner_extent;
    step.shape.erase(step.shape.begin() + outer + 1);
    step.positions = axes_of(step.shape);
    // Every use sees only outer * extent + inner, so the inner axis alone can stand for that.
    step.positions.insert(step.positions.begin() + outer, 0);
    apply(step);
    return true;
  }
};

std::vector<Expr> uses_in(const Node& node, std::vector<Expr> uses) {
  for (const Formula* formula : node.formulas()) uses = joined(uses, formula->positions());
  return uses;
}

}  // namespace

Renesting split_axes(const Shape& shape, std::span<const Expr> uses) {
  Nest nest(shape, {uses.begin(), uses.end()});
  while (nest.split_once() >= 0) {
  }
  return nest.change;
}

std::optional<Strided> as_strided(Expr offset, int rank) {
  if (offset.uses_data()) return {};
  Strided strided{substitute(offset, Index(64)), {}};
  for (int axis = 0; axis < rank; ++axis) {
    const std::optional<Expr> stride = stride_along(offset, axis);
    if (!stride) return {};
    strided.strides.push_back(*stride);
  }
  return strided;
}

int64_t step_along(Expr position, int axis, std::span<const int64_t> examples) {
  // The first steps may not move it: a border clamps, and upsampling repeats.
  const auto at = [&](int64_t value) {
    return evaluate(replace(position,
                            [&](const Atom& atom) -> std::optional<Expr> {
                              if (atom.kind == Atom::symbol) return {};
                              return atom.kind == Atom::axis && atom.number == axis ? value : 0;
                            }),
                    {.symbols = examples});
  };
  if (!position.uses_axis(axis)) return 0;
  for (int64_t value = 1; value <= 16; ++value) {
    if (const int64_t step = at(value) - at(value - 1); step != 0) return std::abs(step);
  }
  return 0;
}

std::optional<Index> invert(const Shape& from, const Index& index, const Shape& to) {
  if (product(from) != product(to)) return {};
  if (from == to && index == axes_of(from)) return index;
  const Expr flat = flatten(index, to);
  const Renesting digits = split_axes(from, {&flat, 1});
  const std::optional<Strided> strided =
      as_strided(substitute(flat, digits.positions), static_cast<int>(digits.shape.size()));
  if (!strided || strided->base != 0) return {};

  // It is one to one exactly if the strides, in some order, are those of a row-major array.
  Index values(digits.shape.size());
  std::vector<bool> found(values.size());
  Expr rest = flatten(axes_of(to), to);
  for (Expr stride = 1; stride != product(to);) {
    size_t digit = 0;
    while (digit < values.size() && (found[digit] || digits.shape[digit] == 1 || strided->strides[digit] != stride))
      ++digit;
    if (digit == values.size()) return {};
    found[digit] = true;
    values[digit] = rest % digits.shape[digit];
    rest = rest / digits.shape[digit];
    stride = stride * digits.shape[digit];
  }
  Index inverse;
  for (const Expr position : digits.positions) inverse.push_back(substitute(position, values));
  return inverse;
}

void simplify_loops(Node& node, std::span<const int64_t> examples) {
  auto* reduce = node.as<Reduce>();
  // The access that decides the order comes first among the uses.
  const Formula& leading = reduce ? reduce->input.formula : node.epilogue;
  auto leader = std::ranges::find_if(leading.code, [&](const Instruction& step) {
    // A gather matters more than the load of its indices.
    return reduce && step.op == Op::load && step.index[0].uses_data();
  });
  if (leader == leading.code.end())
    leader = std::ranges::find(leading.code, reduce ? Op::load : Op::store, &Instruction::op);
  Nest nest(reduce ? reduce->input.shape : node.domain,
            uses_in(node, {leader == leading.code.end() ? 0 : leader->index[0]}));
  int kept = static_cast<int>(node.domain.size());
  for (int axis = 0; (axis = nest.split_once()) >= 0;) kept += axis < kept ? 1 : 0;

  std::vector<int> order;
  Integers steps;
  for (int axis = 0; axis < nest.rank(); ++axis) {
    const int64_t step = step_along(nest.uses[0], axis, examples);
    steps.push_back(step == 0 ? INT64_MAX : step);
    if (nest.change.shape[axis] != 1) order.push_back(axis);
  }
  std::ranges::stable_sort(order, {}, [&](int axis) { return std::pair(axis >= kept, -steps[axis]); });
  kept = static_cast<int>(std::ranges::count_if(order, [&](int axis) { return axis < kept; }));
  nest.reorder(order);
  // Merging lets an axis run past its extent, which is safe only for the very expressions that it has checked.
  for (Formula* formula : node.formulas()) *formula = substitute(*formula, nest.change.positions);
  nest = Nest(nest.change.shape, uses_in(node, {}));
  for (int outer = nest.rank() - 2; outer >= 0; --outer) {
    if (outer + 1 != kept && nest.merge(outer) && outer < kept) --kept;
  }

  // Back ends can count on a last axis, in the domain and among the folded ones.
  Renesting step{nest.change.shape, {}};
  if (reduce && kept == nest.rank()) step.shape.emplace_back(1);
  if (kept == 0) step.shape.insert(step.shape.begin(), 1);
  step.positions = axes_of(nest.change.shape, kept == 0 ? 1 : 0);
  nest.apply(step);
  node.domain = part_of(nest.change.shape, 0, std::max(kept, 1));
  if (reduce) reduce->input.shape = nest.change.shape;
  for (Formula* formula : node.formulas()) *formula = substitute(*formula, nest.change.positions);
}

}  // namespace marquet::core
