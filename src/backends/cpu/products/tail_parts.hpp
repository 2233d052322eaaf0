#pragma once

#include "backends/cpu/formula/simplify.hpp"
#include "backends/cpu/simd/tail.hpp"

namespace marquet::core::cpu {

// A tail as a formula has it: its numbers, and the instructions that reach memory.
struct TailParts {
  // Nothing unless all of the formula fits a tail.
  static std::optional<TailParts> of(Formula epilogue, const Shape& domain, std::span<const Type> types);

  Tail numbers;
  std::optional<Instruction> offsets, scales, bias;
  std::array<std::optional<Instruction>, 2> addends;
  std::optional<Instruction> store;  // Without one, the result is a float that the caller keeps.
  std::shared_ptr<const std::map<int, ByteTable>> tables;
};

}  // namespace marquet::core::cpu
