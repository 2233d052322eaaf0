#include "backends/cpu/simd/curves.hpp"

#include <cmath>
#include <numbers>

namespace marquet::core::cpu {
namespace {

// Interpolates at Chebyshev's nodes. The function is taken to be 0 at the first point.
Curve fit(double (*function)(double), int first, double spacing) noexcept {
  constexpr int count = Curve::degree + 1;
  Curve curve{};
  for (int point = first; point < first + Curve::pieces; ++point) {
    std::array<double, count> nodes{}, terms{};
    for (int n = 0; n < count; ++n) {
      nodes[n] = spacing / 2 * std::cos(std::numbers::pi * (n + 0.5) / count);
      terms[n] = function(point * spacing + nodes[n]);
    }
    // Divided differences, and from those the coefficients of the powers.
    for (int order = 1; order < count; ++order) {
      for (int n = count - 1; n >= order; --n) terms[n] = (terms[n] - terms[n - 1]) / (nodes[n] - nodes[n - order]);
    }
    for (int order = count - 2; order >= 0; --order) {
      for (int n = order; n + 1 < count; ++n) terms[n] -= nodes[order] * terms[n + 1];
    }
    if (point == first) terms[0] = 0;
    for (int n = 0; n < count; ++n) curve.coefficients[n][point & (Curve::pieces - 1)] = static_cast<float>(terms[n]);
  }
  return curve;
}

}  // namespace

const Curve erf_plus_one_curve = fit([](double x) { return std::erfc(-x); }, -Curve::pieces / 2, erf_spacing);

}  // namespace marquet::core::cpu
