#include "ir/sizes.hpp"

#include <algorithm>

namespace marquet::core {

Expr Sizes::add_symbol(int64_t example) {
  const Expr symbol = Expr::symbol(static_cast<int>(examples_.size()));
  examples_.push_back(example);
  // The simplifier takes symbols to be positive, and far from overflow.
  if (example >= 1 && example <= largest_symbol) return symbol;
  return example;
}

bool Sizes::equal(Expr left, Expr right) {
  if (left == right) return true;
  if (left.is_constant() && right.is_constant()) return false;
  if (!left.is_constant() && (always_at_most(left + 1, right) || always_at_most(right, left - 1))) return false;
  if (left.is_constant()) return equal(right, left);
  const bool holds = example(left) == example(right);
  assume(left - right, holds ? Relation::zero : Relation::not_zero);
  return holds;
}

bool Sizes::equal(const Shape& left, const Shape& right) {
  return std::ranges::equal(left, right, [&](Expr first, Expr second) { return equal(first, second); });
}

bool Sizes::less(Expr left, Expr right) {
  if (always_at_most(right, left)) return false;
  if (always_at_most(left + 1, right)) return true;
  const bool holds = example(left) < example(right);
  assume(holds ? right - left : left - right + 1, Relation::positive);
  return holds;
}

int64_t Sizes::fix(Expr size) {
  if (!size.is_constant()) assume(size - example(size), Relation::zero);
  return example(size);
}

void Sizes::assume(Expr value, Relation relation) {
  const Assumption assumption{value, relation};
  if (std::ranges::count(assumptions_, assumption) == 0) assumptions_.push_back(assumption);
}

std::vector<Expr> Sizes::zeros() const {
  std::vector<Expr> values;
  for (const Assumption& assumption : assumptions_) {
    if (assumption.relation == Relation::zero) values.push_back(assumption.value);
  }
  return values;
}

bool Sizes::admit(std::span<const int64_t> symbols) const {
  const auto is_free = [](int64_t value) { return value >= 1 && value <= largest_symbol; };
  const auto fits = [&](int64_t value, int64_t example) {
    return is_free(example) ? is_free(value) : value == example;
  };
  return std::ranges::equal(symbols, examples_, fits) &&
         std::ranges::all_of(assumptions_, [&](const Assumption& assumption) {
           const int64_t value = evaluate(assumption.value, {.symbols = symbols});
           return assumption.relation == Relation::positive ? value > 0
                                                            : (value == 0) == (assumption.relation == Relation::zero);
         });
}

}  // namespace marquet::core
