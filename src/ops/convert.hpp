#pragma once

#include "ops/builder.hpp"

namespace marquet::core {

// How a number becomes one of the 8- and 4-bit floats.
struct Narrowing {
  bool saturate = true;  // Too large a value gives the largest finite one, rather than infinity or NaN.
  enum Direction : uint8_t { up, down, nearest };
  Direction power_of_two = up;  // For f8e8m0 only. The others round to nearest even.
};

// The number that a loaded element of this type stands for: f32 for the floats held as codes, otherwise itself.
Scalar decode(Scalar element, Type type);
// What to store for a number in a tensor of this type. Integers convert as Op::cast does.
Scalar encode(Scalar number, Type type, Narrowing narrowing = {});

// What to store for the bits of an element, given as an unsigned integer of its width.
Scalar from_bits(Scalar bits, Type type);

// The same tensor if it already has the type.
Tensor convert(Tensor x, Type type, Narrowing narrowing = {});
// The same bits in another type of the same width. A NaN of 16 bits may lose its payload.
Tensor reinterpret(Tensor x, Type type);
// Narrow floats become f32, so that steps in the middle of an operator are not rounded.
Tensor widen(Tensor x);

}  // namespace marquet::core
