// What can be proved about the range of an expression, and the minimum and maximum that rest on it.

#include <algorithm>

#include "ir/polynomial.hpp"

namespace marquet::core {
namespace {

// A constant that a size is never below.
std::optional<int64_t> least(Expr size) {
  if (size.is_constant()) return size.constant();
  // Count each atom from its lower bound. All are then at least 0, so only negative coefficients can lower the sum.
  Expr shifted = size.constant();
  for (const Term& term : size.terms()) {
    Expr product = term.coefficient;
    for (const Atom* factor : term.factors) {
      if (!interned(factor).low) return {};
      product = product * plain_sum(to_expr(*factor), *interned(factor).low);
    }
    shifted = plain_sum(shifted, product);
  }
  Expr lowest = shifted.constant();
  for (const Term& term : shifted.terms()) {
    if (term.coefficient > 0) continue;
    Expr product = term.coefficient;
    for (const Atom* factor : term.factors) {
      if (!interned(factor).high) return {};
      product = product * (*interned(factor).high - *interned(factor).low);
    }
    lowest = lowest + product;
  }
  return lowest.constant();
}

bool never_negative(Expr size) { return least(size).value_or(-1) >= 0; }

std::optional<Expr> negated(std::optional<Expr> value) { return value ? std::optional(-*value) : std::nullopt; }

// Of a product of index atoms.
std::optional<Expr> product_bound(Expr index, bool upper) {
  Expr bound = 1;
  if (index.is_constant()) return bound;
  const std::vector<const Atom*>& factors = index.terms()[0].factors;
  for (const Atom* factor : factors) {
    const InternedAtom& atom = interned(factor);
    if (factors.size() > 1 && !(atom.low && never_negative(*atom.low))) return {};
    const std::optional<Expr>& limit = upper ? atom.high : atom.low;
    if (!limit) return {};
    bound = bound * *limit;
  }
  return bound;
}

}  // namespace

std::optional<Expr> lower_bound(Expr value) {
  if (Polynomial::summary_of(value).is_size()) return value;
  Expr sum = 0;
  for (const auto& [coefficient, index] : parts_of(value)) {
    const bool rises = index == 1 || never_negative(coefficient);
    if (!rises && !never_negative(-coefficient)) return {};
    const std::optional<Expr> bound = product_bound(index, !rises);
    if (!bound) return {};
    sum = plain_sum(sum, coefficient * *bound);
  }
  return sum;
}

std::optional<Expr> upper_bound(Expr value) { return negated(lower_bound(-value)); }

void find_bounds(InternedAtom& atom) {
  const auto low_of = [&](Expr value) -> std::optional<Expr> {
    return atom.summary.is_size() ? std::optional<Expr>(least(value)) : lower_bound(value);
  };
  const auto high_of = [&](Expr value) { return negated(low_of(-value)); };

  if (atom.kind == Atom::symbol) {
    atom.low = 1;
  } else if (atom.is_variable() || atom.kind == Atom::remainder) {
    atom.low = 0;
    atom.high = high_of((atom.is_variable() ? atom.left : atom.right) - 1);
  } else if (atom.kind == Atom::quotient) {
    const std::optional<Expr> low = low_of(atom.left), high = high_of(atom.left);
    if (atom.summary.is_size() ? atom.right.is_constant() : Polynomial::summary_of(atom.right).is_size()) {
      if (low) atom.low = *low / atom.right;
      if (high) atom.high = *high / atom.right;
    } else if (low && never_negative(*low)) {
      atom.low = 0;
      atom.high = high;
    }
  } else {
    // A minimum is below either upper bound, but above only the lesser of both lower ones. A maximum mirrors that.
    const bool is_minimum = atom.kind == Atom::minimum;
    const auto combine = [&](std::optional<Expr> left, std::optional<Expr> right, bool either) -> std::optional<Expr> {
      if (left && right) return is_minimum ? min(*left, *right) : max(*left, *right);
      return either ? (left ? left : right) : std::nullopt;
    };
    atom.low = combine(low_of(atom.left), low_of(atom.right), !is_minimum);
    atom.high = combine(high_of(atom.left), high_of(atom.right), is_minimum);
  }
}

bool always_at_most(Expr left, Expr right) {
  if (left.is_constant() && right.is_constant()) return left.constant() <= right.constant();
  // Models write "no limit" as the extremes of int64, which no real size approaches and whose differences overflow.
  constexpr int64_t huge = int64_t{1} << 62;
  if (left.constant() <= -huge || right.constant() >= huge) return left.constant() < right.constant();
  if (left.constant() >= huge || right.constant() <= -huge) return false;
  return remembered(left, right, [&] {
           const std::optional<Expr> gap = lower_bound(plain_sum(right, -left));
           return Expr(gap && never_negative(*gap) ? 1 : 0);
         }) == 1;
}

Expr min(Expr left, Expr right) {
  if (always_at_most(left, right)) return left;
  if (always_at_most(right, left)) return right;
  if (left.hash() > right.hash()) std::swap(left, right);
  return make_atom({Atom::minimum, 0, left, right});
}

Expr max(Expr left, Expr right) {
  if (always_at_most(left, right)) return right;
  if (always_at_most(right, left)) return left;
  if (left.hash() > right.hash()) std::swap(left, right);
  return make_atom({Atom::maximum, 0, left, right});
}

}  // namespace marquet::core
