#pragma once

#include "backends/cpu/formula/tile.hpp"

// Arithmetic on arrays of numbers of any type. It serves what does not fit a chain's 32-bit lanes.
namespace marquet::core::cpu {

inline Number number_of(const Instruction& constant) {
  return is_float(constant.type) ? Number{.real = constant.real} : Number{.integer = constant.integer};
}

// The same values, repeated as needed to have the wider spread.
const Number* spread_out(Cells cells, Spread spread, const Chunk& chunk, Scratch& scratch);

// `compute` for each element. `out` may be `left`.
void compute_all(Op op, Type type, Type operand_type, const Number* left, const Number* right, int64_t count,
                 Number* out);

// Between numbers and elements of a storage type.
void widen(Type type, const std::byte* from, int64_t count, Number* to);
void narrow(Type type, const Number* from, int64_t count, std::byte* to);

}  // namespace marquet::core::cpu
