#pragma once

#include <unordered_map>

#include "ir/formula.hpp"

namespace marquet::core {

class FormulaWriter;

// A value inside a formula being written. A plain number becomes a constant of the other operand's type.
class Scalar {
 public:
  Scalar(FormulaWriter& writer, int instruction) : writer_(&writer), instruction_(instruction) {}
  Scalar(double number) : number_(number) {}  // NOLINT(google-explicit-constructor)

  bool is_number() const { return writer_ == nullptr; }
  double number() const { return number_; }
  FormulaWriter& writer() const { return *writer_; }
  int instruction() const { return instruction_; }
  Type type() const;

 private:
  FormulaWriter* writer_ = nullptr;
  int instruction_ = -1;
  double number_ = 0;
};

// Writes a formula, sharing equal instructions and dropping guards that always hold.
class FormulaWriter {
 public:
  Scalar real(Type type, double value);
  Scalar integer(Type type, int64_t value);
  Scalar position(Expr value);
  Scalar inside(Guards guards);
  Scalar load(int source, Type type, Index index, Guards guards = {});
  Scalar result(int number, Type type);
  void store(int destination, Index index, Scalar value, Guards guards = {});
  // Turns an integer read from data into a position. One outside [0, extent) fails the run.
  Expr bound(Scalar position, Expr extent);
  Scalar add(Instruction instruction);

  // Gives what stands for an instruction being copied, whose arguments and positions are already the new ones.
  using Rewrite = std::function<std::optional<Scalar>(const Instruction&)>;
  // Copies `formula` as evaluated at `positions` (or where it is, if null) and only where `guards` hold.
  std::vector<Scalar> splice(const Formula& formula, const Index* positions, const Guards& guards = {},
                             const Rewrite& rewrite = {});

  const Instruction& operator[](Scalar value) const { return code_[value.instruction()]; }
  // Drops whatever neither a result nor a store needs.
  Formula finish(std::span<const Scalar> results = {}) const;
  Formula finish(Scalar result) const { return finish({&result, 1}); }

 private:
  std::optional<Scalar> simplify(Instruction& instruction);

  std::vector<Instruction> code_;
  std::unordered_multimap<uint64_t, int> by_hash_;
};

// A copy of `formula` with some instructions replaced.
Formula rewritten(const Formula& formula,
                  const std::function<std::optional<Scalar>(FormulaWriter&, const Instruction&)>& rewrite);

Scalar apply(Op op, Scalar value);
Scalar apply(Op op, Scalar left, Scalar right);
Scalar select(Scalar condition, Scalar then, Scalar otherwise);
// To f16 or bf16, this rounds and stays in f32. Types held as codes are converted by ops/convert.hpp.
Scalar cast(Scalar value, Type type);
Scalar bitcast(Scalar value, Type type);

inline Scalar operator+(Scalar left, Scalar right) { return apply(Op::add, left, right); }
inline Scalar operator-(Scalar left, Scalar right) { return apply(Op::subtract, left, right); }
inline Scalar operator*(Scalar left, Scalar right) { return apply(Op::multiply, left, right); }
inline Scalar operator/(Scalar left, Scalar right) { return apply(Op::divide, left, right); }
inline Scalar operator&(Scalar left, Scalar right) { return apply(Op::bit_and, left, right); }
inline Scalar operator|(Scalar left, Scalar right) { return apply(Op::bit_or, left, right); }
inline Scalar operator^(Scalar left, Scalar right) { return apply(Op::bit_xor, left, right); }
inline Scalar operator<<(Scalar left, Scalar right) { return apply(Op::shift_left, left, right); }
inline Scalar operator>>(Scalar left, Scalar right) { return apply(Op::shift_right, left, right); }
inline Scalar operator<(Scalar left, Scalar right) { return apply(Op::less, left, right); }
inline Scalar operator>(Scalar left, Scalar right) { return apply(Op::less, right, left); }
inline Scalar operator<=(Scalar left, Scalar right) { return apply(Op::less_equal, left, right); }
inline Scalar operator>=(Scalar left, Scalar right) { return apply(Op::less_equal, right, left); }
inline Scalar operator-(Scalar value) { return apply(Op::negate, value); }
inline Scalar operator!(Scalar value) { return value ^ 1; }
inline Scalar equal(Scalar left, Scalar right) { return apply(Op::equal, left, right); }
inline Scalar minimum(Scalar left, Scalar right) { return apply(Op::minimum, left, right); }
inline Scalar maximum(Scalar left, Scalar right) { return apply(Op::maximum, left, right); }

}  // namespace marquet::core
