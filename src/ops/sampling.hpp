#pragma once

#include "ops/builder.hpp"

// Reading images at coordinates that come from data.
namespace marquet::core {

// The whole positions along one axis that stand for a real coordinate, and how much each counts. All are floats.
struct Tap {
  Scalar position, weight;
};
using Taps = std::vector<Tap>;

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

// Regions are rows of x1, y1, x2, y2 in the image that `images` names. Results are [regions, channels, height, width].
struct RegionPooling {
  int64_t height, width;
  double scale = 1;     // From the regions' coordinates to pixels.
  int64_t samples = 0;  // Along each axis of a bin, or 0 for about one to a pixel.
  bool average = true, half_pixel = true;
};
Tensor region_align(Tensor x, Tensor regions, Tensor images, const RegionPooling& pooling);
// The maximum over whole pixels, or 0 for an empty bin.
Tensor region_max_pool(Tensor x, Tensor regions, Tensor images, const RegionPooling& pooling);

}  // namespace marquet::core
