// Quotients and remainders. These rules are what lets a chain of reshapes collapse back into plain strides.

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "ir/polynomial.hpp"

namespace marquet::core {
namespace {

// value == quotient * divisor + remainder, whatever the remainder's range.
struct Division {
  Expr quotient, remainder;
};

// Removes one occurrence of each of `removed`, and says whether all were there.
bool remove_factors(std::vector<const Atom*>& factors, const std::vector<const Atom*>& removed) {
  for (const Atom* factor : removed) {
    const auto found = std::ranges::find(factors, factor);
    if (found == factors.end()) return false;
    factors.erase(found);
  }
  return true;
}

Division long_division(Expr value, Expr divisor) {
  const Term leader = all_terms(divisor).front();
  Division result;
  while (value != 0) {
    const Term term = all_terms(value).front();
    Term multiple{term.coefficient / leader.coefficient, term.factors};
    if (term.coefficient % leader.coefficient == 0 && remove_factors(multiple.factors, leader.factors)) {
      const Expr step = Polynomial::make({multiple});
      result.quotient = plain_sum(result.quotient, step);
      value = plain_sum(value, -step * divisor);
    } else {
      result.remainder = plain_sum(result.remainder, Polynomial::make({term}));
      value = plain_sum(value, -Polynomial::make({term}));
    }
  }
  return result;
}

// Moves whatever is plainly a multiple of the divisor into the quotient.
Division take_multiples(Expr value, Expr divisor) {
  Division result;
  for (const auto& [coefficient, index] : parts_of(value)) {
    Division part = long_division(coefficient, divisor);
    if (index != 1 && part.remainder != 0) part = {0, coefficient};
    result.quotient = plain_sum(result.quotient, part.quotient * index);
    result.remainder = plain_sum(result.remainder, part.remainder * index);
  }
  if (!divisor.is_constant()) return result;
  const int64_t whole = floor_quotient(result.remainder.constant(), divisor.constant());
  return {result.quotient + whole, result.remainder - whole * divisor};
}

bool always_below(Expr value, Expr limit) { return always_at_most(0, value) && always_at_most(value + 1, limit); }

// Sizes above 1 that divide both the divisor and a coefficient of the value.
std::vector<Expr> shared_factors(Expr value, Expr divisor) {
  const auto content = [](Expr size) {
    int64_t common = 0;
    for (const Term& term : all_terms(size)) common = std::gcd(common, term.coefficient);
    return common;
  };
  std::vector<Expr> factors;
  for (const Part& part : parts_of(value)) {
    const int64_t common = std::gcd(content(part.coefficient), content(divisor));
    const Expr symbolic = *exact_quotient(part.coefficient, content(part.coefficient)) * common;
    if (!symbolic.is_constant() && always_at_most(1, symbolic) && exact_quotient(divisor, symbolic)) {
      factors.push_back(symbolic);
    }
    if (common > 1) factors.emplace_back(common);
  }
  return factors;
}

const Atom* lone_atom(const Term& term, Atom::Kind kind) {
  return term.coefficient == 1 && term.factors.size() == 1 && term.factors[0]->kind == kind ? term.factors[0] : nullptr;
}

Division divide(Expr value, Expr divisor);

// Divides a value that has no plain multiples of the divisor left.
Division divide_rest(Expr value, Expr divisor) {
  if (always_below(value, divisor)) return {0, value};
  if (always_below(value + divisor, divisor)) return {-1, value + divisor};

  // A low digit that cannot carry takes no part: (4a + b) / 12 is a / 3 if b < 4.
  for (const Expr factor : shared_factors(value, divisor)) {
    const auto [high, low] = take_multiples(value, factor);
    if (high == 0 || !always_below(low, factor)) continue;
    const Division inner = divide(high, *exact_quotient(divisor, factor));
    return {inner.quotient, plain_sum(inner.remainder * factor, low)};
  }
  // x % 12 / 4 is x / 4 % 3, and x % 12 % 4 is x % 4.
  if (value.terms().size() == 1 && value.constant() == 0) {
    if (const Atom* inner = lone_atom(value.terms()[0], Atom::remainder)) {
      if (const std::optional<Expr> ratio = exact_quotient(inner->right, divisor)) {
        return {inner->left / divisor % *ratio, inner->left % divisor};
      }
    }
  }
  const Expr remainder = make_atom({Atom::remainder, 0, value, divisor});
  // (x / 4 + y) / 3 is (x + 4y) / 12.
  for (const Term& term : value.terms()) {
    if (const Atom* inner = lone_atom(term, Atom::quotient)) {
      const Expr others = plain_sum(value, -to_expr(*inner));
      return {plain_sum(inner->left, others * inner->right) / (inner->right * divisor), remainder};
    }
  }
  return {make_atom({Atom::quotient, 0, value, divisor}), remainder};
}

Division divide(Expr value, Expr divisor) {
  require(!divisor.is_constant() || divisor.constant() > 0, "cannot divide the size {} by {}", value, divisor);
  if (divisor == 1) return {value, 0};
  if (value.is_constant() && divisor.is_constant()) {
    const int64_t remainder = value.constant() % divisor.constant();
    return {floor_quotient(value.constant(), divisor.constant()),
            remainder < 0 ? remainder + divisor.constant() : remainder};
  }
  using Key = std::pair<Expr, Expr>;
  const auto hash = [](const Key& key) { return mix_hash(key.first.hash(), key.second.hash()); };
  thread_local std::unordered_map<Key, Division, decltype(hash)> known;
  if (const auto found = known.find({value, divisor}); found != known.end()) return found->second;

  const Division whole = take_multiples(value, divisor), rest = divide_rest(whole.remainder, divisor);
  return known[{value, divisor}] = {plain_sum(whole.quotient, rest.quotient), rest.remainder};
}

}  // namespace

Expr operator/(Expr left, Expr right) { return divide(left, right).quotient; }
Expr operator%(Expr left, Expr right) { return divide(left, right).remainder; }

std::optional<Expr> exact_quotient(Expr value, Expr divisor) {
  if (divisor == 0) return {};
  const Division division = long_division(value, divisor);
  return division.remainder == 0 ? std::optional(division.quotient) : std::nullopt;
}

Expr rejoin_digits(Expr value) {
  if (value.terms().size() < 2) return value;
  std::vector<const Atom*> remainders;
  for (const Term& term : value.terms()) {
    for (const Atom* factor : term.factors) {
      if (factor->kind == Atom::remainder && std::ranges::count(remainders, factor) == 0) remainders.push_back(factor);
    }
  }
  for (const Atom* digit : remainders) {
    const Expr low = to_expr(*digit), high = digit->left / digit->right;
    const Expr weight = long_division(value, low).quotient;
    // Each of these is 0, and cancels the digit and the next higher one if the value has both.
    std::vector<Expr> zeros{plain_sum(digit->left, -plain_sum(low, high * digit->right))};
    for (const Atom* next : remainders) {
      if (next == digit || next->left.axes() != (next->left.axes() | high.axes())) continue;
      const Expr both = plain_sum(low, high % next->right * digit->right);
      zeros.push_back(plain_sum(digit->left % (digit->right * next->right), -both));
    }
    for (const Expr zero : zeros) {
      const Expr candidate = plain_sum(value, zero * weight);
      if (candidate.cost() < value.cost()) return rejoin_digits(candidate);
    }
  }
  return value;
}

}  // namespace marquet::core
