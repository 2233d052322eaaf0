#pragma once

#include "backends/cpu/products/tiling.hpp"
#include "backends/cpu/simd/lookahead.hpp"

namespace marquet::core::cpu {

// An operand that lies in memory with even strides and its last axis contiguous, perhaps within a border of one number.
// Its boxes are copied line by line, at no cost for each point.
struct Grid {
  // Nothing unless the operand is like that, and a copy can make elements of `type` from it.
  static std::optional<Grid> of(const Operand& operand, Type type, const Binding& binding);

  // A box has all the operand's axes. What it has beyond the operand counts as border.
  void copy(const Box& box, const Coordinates& pitches, std::byte* to, const Context& context) const;
  void look_ahead(const Box& box, Lookahead& lookahead, Context& context) const;

  const Kernels* kernels;
  int source;
  int64_t base;  // In bytes, as are the strides.
  Coordinates strides;
  Box interior;
  Conversion conversion;
  uint32_t border;  // Its bits, repeated if they are fewer.
};
};  // namespace marquet::core::cpu
