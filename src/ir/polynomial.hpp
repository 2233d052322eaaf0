#pragma once

#include "ir/expr.hpp"

// How an Expr is held. Only the expr*.cpp files include this.
namespace marquet::core {

// What is known of an atom or a polynomial without walking it.
struct Summary {
  uint64_t hash = 0, axes = 0;
  bool uses_data = false, uses_symbols = false;
  int cost = 0;

  bool is_size() const { return axes == 0 && !uses_data; }
};

struct InternedAtom : Atom {
  Summary summary;
  // Constants for an atom that is a size, and sizes for one that is an index. Missing if unbounded or unknown.
  std::optional<Expr> low, high;
};

inline const InternedAtom& interned(const Atom* atom) { return *static_cast<const InternedAtom*>(atom); }

struct Polynomial {
  std::vector<Term> terms;  // By falling degree, so that the first one leads in a long division.
  Summary summary;

  // Sorts the terms and merges like ones. A term may have no factors.
  static Expr make(std::vector<Term> terms, int64_t constant = 0);
  static Expr with_constant(Expr value, int64_t constant) {
    value.constant_ = constant;
    return value;
  }
  static Summary summary_of(Expr value) { return value.polynomial_ ? value.polynomial_->summary : Summary{}; }
};

// Gives what `compute` does, from a small table if the thread had the same operands lately. A network's layers repeat
// the same few expressions, and finding them again would be a third of its loading. Each lambda has a table of its own.
template <class Compute>
Expr remembered(Expr left, Expr right, Compute compute) {
  struct Entry {
    Expr left, right;
    std::optional<Expr> result;
  };
  constexpr size_t entries = 256;
  thread_local std::vector<Entry> table(entries);
  Entry& entry = table[mix_hash(left.hash(), right.hash()) % entries];
  if (!entry.result || entry.left != left || entry.right != right) entry = {left, right, compute()};
  return *entry.result;
}

Expr make_atom(const Atom& atom);
// The terms, with the constant as a last one that has no factors.
std::vector<Term> all_terms(Expr value);
// Addition that does not rejoin quotients and remainders.
Expr plain_sum(Expr left, Expr right);
// Turns digits back into the number they came from: x / 4 * 4 + x % 4 is x.
Expr rejoin_digits(Expr value);

// A value is the sum of its parts' coefficient * index: a size times a product of index atoms (or 1).
struct Part {
  Expr coefficient, index;
};
std::vector<Part> parts_of(Expr value);

// Sizes that bound the value whatever its axes and data are.
std::optional<Expr> lower_bound(Expr value);
std::optional<Expr> upper_bound(Expr value);
void find_bounds(InternedAtom& atom);

}  // namespace marquet::core
