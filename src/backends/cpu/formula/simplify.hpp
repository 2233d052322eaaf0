#pragma once

#include <map>

#include "ir/formula.hpp"

// Changes that make a formula quicker to run on tiles.
namespace marquet::core::cpu {

// Computes what depends on constants alone.
void fold_numbers(Formula& formula);

// A choice between a guarded load and a number, as a border makes, becomes a load that holds the number.
void absorb_borders(Formula& formula, std::span<const Type> types);

// A bound whose position counts from the end if it is negative takes that on itself, and has an `integer` of 1.
void absorb_negative_positions(Formula& formula);

// Tests the guards on rows apart from those on columns, so that neither is tested at every point.
void split_guards(Formula& formula, int column_axis);

// Finds bytes that are long functions of one other byte, as quantized activations are. Each becomes a cast of that
// byte, which stands for a look-up in the table that is returned for it.
using ByteTable = std::array<uint8_t, 256>;
std::map<int, ByteTable> tabulate_bytes(Formula& formula);

}  // namespace marquet::core::cpu
