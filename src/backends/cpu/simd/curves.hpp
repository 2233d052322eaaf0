#pragma once

#include <array>

namespace marquet::core::cpu {

// A function as a short polynomial around each of 32 evenly spaced points. AVX-512 picks a lane's coefficient from two
// registers in one instruction, so this takes half as long as a single long polynomial.
struct Curve {
  static constexpr int pieces = 32, degree = 5;
  // By power, then by the number of the point modulo `pieces`.
  alignas(64) std::array<std::array<float, pieces>, degree + 1> coefficients;
};

// From -4 to 3.875.
constexpr float erf_spacing = 0.25;
extern const Curve erf_plus_one_curve;

}  // namespace marquet::core::cpu
