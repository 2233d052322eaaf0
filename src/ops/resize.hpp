#pragma once

#include "ops/builder.hpp"

namespace marquet::core {

// The choices of ONNX's Resize, under its names.
struct Resampling {
  enum Filter : uint8_t { nearest, linear, cubic };
  enum Coordinates : uint8_t {
    half_pixel,
    half_pixel_symmetric,
    pytorch_half_pixel,
    align_corners,
    asymmetric,
    tf_half_pixel_for_nn,
    tf_crop_and_resize,
  };
  enum Rounding : uint8_t { round_prefer_floor, round_prefer_ceil, floor, ceil };

  Filter filter = nearest;
  Coordinates coordinates = half_pixel;
  Rounding rounding = round_prefer_floor;
  double cubic_coefficient = -0.75;
  bool antialias = false, exclude_outside = false;
  double extrapolation = 0;  // What a crop gives outside the input.
};

struct ResizedAxis {
  int axis;
  Expr extent;
  std::optional<double> scale = {};  // If missing, the ratio of the extents.
  double crop_start = 0, crop_end = 1;
};

Tensor resize(Tensor x, const std::vector<ResizedAxis>& axes, const Resampling& resampling);

}  // namespace marquet::core
