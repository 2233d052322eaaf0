#pragma once

#include "ir/expr.hpp"

namespace marquet::core {

// The symbols of one graph. A graph is built with an example value for each symbol. Whenever a decision depends on
// one, the example decides and the outcome is kept as an assumption; the graph serves all sizes that meet them.
class Sizes {
 public:
  // A new symbol. An example below 1 gives that constant, and the assumption that it stays so.
  Expr add_symbol(int64_t example);
  const Integers& examples() const { return examples_; }
  // For estimates only: it assumes nothing.
  int64_t example(Expr size) const { return evaluate(size, {.symbols = examples_}); }

  bool equal(Expr left, Expr right);
  bool equal(const Shape& left, const Shape& right);
  bool less(Expr left, Expr right);
  // The value itself. The graph then serves no other, so prefer the comparisons.
  int64_t fix(Expr size);

  // The expressions that are assumed to be 0.
  std::vector<Expr> zeros() const;
  // Whether these values of the symbols meet every assumption.
  bool admit(std::span<const int64_t> symbols) const;

 private:
  enum class Relation : uint8_t { zero, not_zero, positive };
  struct Assumption {
    Expr value;
    Relation relation;
    bool operator==(const Assumption&) const = default;
  };
  void assume(Expr value, Relation relation);

  static constexpr int64_t largest_symbol = int64_t{1} << 40;

  Integers examples_;
  std::vector<Assumption> assumptions_;
};

}  // namespace marquet::core
