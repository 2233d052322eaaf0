#pragma once

#include <array>

#include "ir/expr.hpp"

namespace marquet::core {

// The scalar primitives: all that a back end must spell. Each is computed in the instruction's type and rounded once,
// with no multiply-add contraction. Integer arithmetic wraps.
enum class Op : uint8_t {
  // No arguments.
  constant,  // `integer` or `real`, by type.
  position,  // index[0], as an i64.
  inside,    // Whether all `guards` hold.
  load,      // Element `index` of `source`, converted to the register type; 0, with no access, unless `guards` hold.
  result,    // The anchor's result number `source` at this point.
  // One argument.
  store,  // Writes element `index` of `source`, converted to its storage type, if `guards` hold.
  bound,  // Clamps an i64 into [0, index[0]) to define Expr::datum; if it must and `guards` hold, flags a Fault.
  cast,   // Float to integer: toward zero, saturating, NaN gives 0. Between integers: wraps. To boolean: not zero.
  bitcast,
  round_f16,  // From f32 to the nearest even f16 or bf16 value, held as f32.
  round_bf16,
  negate,
  abs,
  floor,
  ceil,
  round,  // Ties to even.
  sqrt,   // Correctly rounded.
  exp,
  expm1,
  log,
  log1p,
  sin,
  cos,
  tan,
  tanh,
  erf,
  sigmoid,
  // Two arguments of one type.
  add,
  subtract,
  multiply,
  divide,     // Floats: correctly rounded. Integers: toward zero, 0 for a zero divisor, and lowest / -1 wraps.
  remainder,  // With the sign of the dividend. Integers: 0 for a divisor of 0 or -1.
  minimum,    // NaN if either is.
  maximum,
  power,  // Floats only, as is atan2.
  atan2,
  bit_and,  // Integers and booleans.
  bit_or,
  bit_xor,
  shift_left,  // By a count in [0, width). Right shifts of signed types keep the sign.
  shift_right,
  equal,  // These three give a boolean.
  less,
  less_equal,
  // A boolean, then two arguments of one type. Both are computed.
  select,
};

std::string_view to_string(Op op);
int arity(Op op);

// Holds if 0 <= position < extent.
struct Guard {
  Expr position, extent;
  bool operator==(const Guard&) const = default;
};
using Guards = std::vector<Guard>;

struct Instruction {
  Op op;
  Type type;                                 // A register type. For a store, its argument's.
  std::array<int, 3> arguments{-1, -1, -1};  // Earlier instructions.
  int source = -1;                           // In a graph, a value. In a kernel, an argument.
  Index index = {};                          // In a kernel, loads and stores have one entry: the element's offset.
  Guards guards = {};
  int64_t integer = 0;
  double real = 0;

  bool accesses_memory() const { return op == Op::load || op == Op::store; }
  bool operator==(const Instruction& other) const;
};

// What to compute at one point of a loop nest, whose position is given by the axis variables.
struct Formula {
  std::vector<Instruction> code;
  std::vector<int> results;  // What an operand yields. An epilogue has stores instead.

  const Instruction& result(int number = 0) const { return code[results[number]]; }
  // The load, if the formula is nothing else.
  const Instruction* only_load() const;
  // Instructions that compute, as opposed to naming or moving a value.
  int arithmetic() const;
  // Every index, and every guard's position.
  std::vector<Expr> positions() const;
  bool operator==(const Formula&) const = default;
};

// The same formula at another point, with axis n replaced by positions[n].
Formula substitute(const Formula& formula, std::span<const Expr> positions);
uint64_t hash(const Instruction& instruction);
uint64_t hash(const Formula& formula);
std::string to_string(const Formula& formula);

}  // namespace marquet::core
