#pragma once

#include "ops/builder.hpp"

// Reading images at coordinates that come from data.
namespace marquet::core {

// The whole positions along one axis that stand for a real coordinate, and how much each counts. All are floats.
struct Tap {
  Scalar position, weight;
};
using Taps = std::vector<Tap>;

// A size or position, as a float in which elements of the type are computed.
Scalar as_real(Point& point, Expr size, Type type);
Taps linear_taps(Scalar coordinate);
// Keys's cubic convolution kernel, at a distance that is not negative.
Scalar cubic_weight(Scalar distance, double coefficient);
// The weighted sum over the last axes of x, one list of taps each. Positions outside count as zero.
Scalar interpolate(Point& point, Tensor x, const Index& leading, std::span<const Taps> axes, const Guards& guards = {});

struct GridSampling {
  enum Filter : uint8_t { nearest, linear, cubic };
  enum Outside : uint8_t { zeros, border, reflection };
  Filter filter = linear;
  Outside outside = zeros;
  bool align_corners = false;  // Whether -1 and 1 are the centres of the corner pixels, rather than their edges.
};
// The grid is [batch, positions..., spatial rank], with coordinates in [-1, 1] and the last axis's first.
Tensor grid_sample(Tensor x, Tensor grid, const GridSampling& sampling);
// The grid for matrices of shape [batch, spatial rank, spatial rank + 1].
Tensor affine_grid(Tensor matrices, const Shape& positions, bool align_corners);

}  // namespace marquet::core
