#include <gtest/gtest.h>

#include <random>

#include "ir/loops.hpp"

namespace marquet::core {
namespace {

// An expression beside its value at one point, computed with plain integers.
struct Sample {
  Expr expr;
  int64_t value;
};

class RandomExpressions {
 public:
  explicit RandomExpressions(unsigned seed) : random_(seed), symbols_{pick(1, 6), pick(1, 6)} {
    for (int axis = 0; axis < 3; ++axis) {
      const Sample extent = size();
      axes_.push_back(pick(0, extent.value - 1));
      variables_.push_back({Expr::axis(axis, extent.expr), axes_.back()});
    }
  }

  Bindings bindings() const { return {symbols_, axes_}; }

  Sample next(int depth) {
    if (depth == 0) return pick(0, 3) == 0 ? number(pick(-9, 9)) : variables_[pick(0, 2)];
    const Sample left = next(depth - 1), right = next(pick(0, depth - 1)), factor = size();
    const int64_t quotient = floor_quotient(left.value, factor.value);
    switch (pick(0, 7)) {
      case 0:
        return {left.expr - right.expr, left.value - right.value};
      case 1:
        return {left.expr / factor.expr, quotient};
      case 2:
        return {left.expr % factor.expr, left.value - quotient * factor.value};
      case 3:
        return {min(left.expr, right.expr), std::min(left.value, right.value)};
      case 4:
        return {max(left.expr, right.expr), std::max(left.value, right.value)};
      case 5:
        return {left.expr / factor.expr * factor.expr + right.expr % factor.expr,
                quotient * factor.value + right.value - floor_quotient(right.value, factor.value) * factor.value};
      default:
        return {left.expr * factor.expr + right.expr, left.value * factor.value + right.value};
    }
  }

 private:
  int64_t pick(int64_t low, int64_t high) { return std::uniform_int_distribution(low, high)(random_); }
  static Sample number(int64_t value) { return {value, value}; }

  Sample size() {
    const int64_t factor = std::array{1, 2, 3, 4, 6, 8, 12}[pick(0, 6)], extra = pick(0, 1);
    const int symbol = static_cast<int>(pick(0, 4));
    if (symbol > 1) return number(factor);
    return {Expr::symbol(symbol) * factor + extra, symbols_[symbol] * factor + extra};
  }

  std::mt19937 random_;
  Integers symbols_, axes_;
  std::vector<Sample> variables_;
};

TEST(Expr, SimplifyingKeepsTheValue) {
  for (unsigned seed = 0; seed < 4000; ++seed) {
    RandomExpressions source(seed);
    const Sample first = source.next(4), second = source.next(2);
    ASSERT_EQ(evaluate(first.expr, source.bindings()), first.value) << seed << ": " << to_string(first.expr);
    ASSERT_TRUE(!always_at_most(first.expr, second.expr) || first.value <= second.value) << seed;
  }
}

TEST(Expr, ReshapingThereAndBackIsTheIdentity) {
  const Expr batch = Expr::symbol(0), length = Expr::symbol(1);
  for (const Shape& shape : {Shape{2, 12, 7, 64}, Shape{batch, length, 12, 64}, Shape{batch, 12, length + 3, length}}) {
    const Expr position = Expr::axis(0, product(shape));
    EXPECT_EQ(flatten(unflatten(position, shape), shape), position);
    EXPECT_EQ(unflatten(flatten(axes_of(shape), shape), shape), axes_of(shape));
  }
}

TEST(Expr, LanesOfAVectorShareTheirQuotient) {
  const Expr vector = Expr::axis(0, 100);
  EXPECT_EQ((vector * 4 + 1) / 64, vector / 16);
  EXPECT_EQ((vector * 4 + 1) % 64, vector % 16 * 4 + 1);
}

TEST(Loops, InvertsOnlyWhatIsOneToOne) {
  const Shape from{Expr::symbol(0), 6, 8}, to{Expr::symbol(0), 12, 2, 2};
  const Index at = axes_of(from), depth_to_space{at[0], at[1] % 3 * 4 + at[2] % 4, at[1] / 3, at[2] / 4};
  const Index inverse = invert(from, depth_to_space, to).value();
  for (size_t axis = 0; axis < from.size(); ++axis) EXPECT_EQ(substitute(inverse[axis], depth_to_space), at[axis]);
  EXPECT_FALSE(invert(from, {at[0], at[1] % 3 * 4, at[1] / 3, at[2] / 4}, to));
}

}  // namespace
}  // namespace marquet::core
