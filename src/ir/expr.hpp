#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/array.hpp"

namespace marquet::core {

struct Atom;
struct Term;
struct Polynomial;

// An integer expression, for shapes and indices alike: a constant plus a sum of terms. It is always simplified and
// interned, so == is cheap and true only for expressions that are equal for every value of their variables.
class Expr {
 public:
  constexpr Expr(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)

  // A size known only at run time, which is at least 1.
  static Expr symbol(int number);
  // The position along an axis of a loop nest, in [0, extent). It is the constant 0 if the extent is 1.
  static Expr axis(int number, Expr extent);
  // A position read from data, in [0, extent): the value of a formula's `bound` instruction.
  static Expr datum(int instruction, Expr extent);

  bool is_constant() const { return polynomial_ == nullptr; }
  // The constant part, which is the whole value if is_constant().
  int64_t constant() const { return constant_; }
  std::span<const Term> terms() const;
  // Bit n is set if axis n occurs.
  uint64_t axes() const;
  bool uses_axis(int number) const { return (axes() >> number & 1) != 0; }
  bool uses_data() const;
  bool uses_symbols() const;
  // Roughly the number of operations needed to evaluate it.
  int cost() const;
  // The same in every process.
  uint64_t hash() const;

  friend bool operator==(const Expr&, const Expr&) = default;

 private:
  friend struct Polynomial;
  const Polynomial* polynomial_ = nullptr;
  int64_t constant_ = 0;
};

struct Atom {
  enum Kind : uint8_t { symbol, axis, datum, quotient, remainder, minimum, maximum };
  Kind kind;
  int number;  // Of a symbol, axis or datum.
  Expr left;   // The extent, for an axis or datum.
  Expr right;

  bool is_variable() const { return kind <= datum; }
};

struct Term {
  int64_t coefficient;
  std::vector<const Atom*> factors;  // Interned, so equal atoms have one address.
};

using Shape = std::vector<Expr>;
using Index = std::vector<Expr>;

Expr operator+(Expr left, Expr right);
Expr operator-(Expr left, Expr right);
Expr operator-(Expr value);
Expr operator*(Expr left, Expr right);
// Division rounds down and the remainder is never negative. The divisor must be positive.
Expr operator/(Expr left, Expr right);
Expr operator%(Expr left, Expr right);
Expr min(Expr left, Expr right);
Expr max(Expr left, Expr right);
inline Expr ceil_div(Expr left, Expr right) { return (left + right - 1) / right; }
inline Expr clamp(Expr value, Expr low, Expr high) { return min(max(value, low), high); }
Expr to_expr(const Atom& atom);

// True only if left <= right can be shown for all values of the variables.
bool always_at_most(Expr left, Expr right);
// The q with q * divisor == value, if the polynomials divide exactly.
std::optional<Expr> exact_quotient(Expr value, Expr divisor);

// Replaces each variable for which `replacement` gives a value, and simplifies.
using Replacement = std::function<std::optional<Expr>(const Atom&)>;
Expr replace(Expr value, const Replacement& replacement);
// Replaces axis n by positions[n].
Expr substitute(Expr value, std::span<const Expr> positions);

struct Bindings {
  std::span<const int64_t> symbols = {}, axes = {}, data = {};
};
int64_t evaluate(Expr value, const Bindings& bindings);
Integers evaluate(const Shape& shape, std::span<const int64_t> symbols);

// The s for which value == s * axis + rest, where s is a size and rest does not use the axis. It is 0 if unused.
std::optional<Expr> stride_along(Expr value, int axis);

std::string to_string(Expr value);

inline int64_t floor_quotient(int64_t value, int64_t divisor) {
  return value / divisor - (value % divisor < 0 ? 1 : 0);
}
inline uint64_t mix_hash(uint64_t hash, uint64_t more) {
  hash = (hash ^ more) * 0x9E3779B97F4A7C15ULL + 0x632BE59BD9B4E019ULL;
  return hash ^ hash >> 29;
}

// The axis variables of a loop nest over `shape`, numbered from `first`.
Index axes_of(const Shape& shape, int first = 0);
Expr product(std::span<const Expr> extents);
// Row-major position of an index, and back.
Expr flatten(std::span<const Expr> index, std::span<const Expr> shape);
Index unflatten(Expr position, std::span<const Expr> shape);
inline Shape to_shape(const Integers& extents) { return {extents.begin(), extents.end()}; }
// Elements [first, last) of a list, and two lists end to end.
inline Shape part_of(const Shape& list, size_t first, size_t last) { return {list.data() + first, list.data() + last}; }
Shape joined(Shape first, const Shape& second);

}  // namespace marquet::core

template <>
struct fmt::formatter<marquet::core::Expr> : marquet::core::FormatByToString {};
