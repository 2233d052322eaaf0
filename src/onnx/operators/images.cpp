// Operators that resample an image.
#include <algorithm>
#include <cmath>

#include "onnx/operators/operators.hpp"
#include "ops/regions.hpp"
#include "ops/resize.hpp"
#include "ops/sampling.hpp"

namespace marquet::core::onnx {
namespace {

// floor(extent * scale), which stays symbolic for whole factors and for powers of two.
Expr scaled_extent(Sizes& sizes, Expr extent, double scale) {
  require(scale > 0 && scale < INT32_MAX, "a scale must be positive and below {}, but is {}", INT32_MAX, scale);
  constexpr int64_t denominator = 256;
  const double numerator = scale * denominator;
  if (numerator == std::floor(numerator)) return extent * static_cast<int64_t>(numerator) / denominator;
  // In single precision, as the scale was rounded to it: 0.7 of 10 is 7.
  return saturate_to(i64, static_cast<float>(sizes.fix(extent)) * static_cast<float>(scale));
}

std::vector<ResizedAxis> by_scales(Tensor x, const std::vector<int>& axes, const std::vector<double>& scales) {
  require(scales.size() == axes.size(), "there must be {} scales, but they are {}", axes.size(), scales);
  std::vector<ResizedAxis> resized;
  for (const int axis : axes) {
    const double scale = scales[resized.size()];
    resized.push_back({axis, scaled_extent(x.sizes(), x.extent(axis), scale), scale});
  }
  return resized;
}

std::vector<ResizedAxis> by_sizes(const Call& call, const std::vector<int>& axes) {
  const Tensor x = call.input(0);
  const Shape extents = sizes_in(call, 3);
  require(extents.size() == axes.size(), "there must be {} sizes, but they are {}", axes.size(), extents);
  std::vector<ResizedAxis> resized;
  for (const int axis : axes) resized.push_back({axis, extents[resized.size()]});

  enum Policy : uint8_t { stretch, not_larger, not_smaller };
  const int policy = call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}, "stretch");
  if (policy == stretch) return resized;
  const auto fixed = [&](Expr size) { return static_cast<double>(x.sizes().fix(size)); };
  double scale = policy == not_larger ? HUGE_VAL : 0;
  for (const ResizedAxis& axis : resized) {
    const double ratio = fixed(axis.extent) / fixed(x.extent(axis.axis));
    scale = policy == not_larger ? std::min(scale, ratio) : std::max(scale, ratio);
  }
  for (ResizedAxis& axis : resized)
    axis = {axis.axis, saturate_to(i64, scale * fixed(x.extent(axis.axis)) + 0.5), scale};
  return resized;
}

Resampling::Filter filter_of(const Call& call) {
  return static_cast<Resampling::Filter>(call.choice("mode", {"nearest", "linear", "cubic"}, "nearest"));
}

// Upsample, and Resize before opset 11.
Tensor upsample(Call& call) {
  Tensor x = call.input(0);
  const std::vector<double> scales = call.has_input(1) ? reals_in(call, 1) : call.reals("scales");
  for (const ResizedAxis& axis : by_scales(x, resolve_axes(axis_range(0, x.rank()), x.rank()), scales)) {
    x = resize(x, {axis},
               {filter_of(call), Resampling::asymmetric, axis.scale < 1 ? Resampling::ceil : Resampling::floor});
  }
  return x;
}

Tensor resize_node(Call& call) {
  if (call.opset() < 11) return upsample(call);
  const Tensor x = call.input(0);
  const Resampling resampling{
      filter_of(call),
      static_cast<Resampling::Coordinates>(
          call.choice("coordinate_transformation_mode",
                      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                       "tf_half_pixel_for_nn", "tf_crop_and_resize"},
                      "half_pixel")),
      static_cast<Resampling::Rounding>(call.choice(
          "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}, "round_prefer_floor")),
      call.real("cubic_coeff_a", -0.75),
      call.integer("antialias", 0) != 0,
      call.integer("exclude_outside", 0) != 0,
      call.real("extrapolation_value", 0)};
  const std::vector<int> axes = resolve_axes(call.integers("axes", axis_range(0, x.rank())), x.rank());
  const bool has_scales = call.has_input(2) && !is_empty(call.input(2));
  std::vector<ResizedAxis> resized = has_scales ? by_scales(x, axes, reals_in(call, 2)) : by_sizes(call, axes);
  if (resampling.coordinates == Resampling::tf_crop_and_resize) {
    const std::vector<double> region = reals_in(call, 1);
    require(region.size() == 2 * axes.size(), "the region must have {} entries, but is {}", 2 * axes.size(), region);
    for (size_t entry = 0; entry < axes.size(); ++entry) {
      resized[entry].crop_start = region[entry];
      resized[entry].crop_end = region[entry + axes.size()];
    }
  }
  return resize(x, resized, resampling);
}

Tensor grid_sample_node(Call& call) {
  const int filter = call.opset() < 20 ? call.choice("mode", {"nearest", "bilinear", "bicubic"}, "bilinear")
                                       : call.choice("mode", {"nearest", "linear", "cubic"}, "linear");
  const int outside = call.choice("padding_mode", {"zeros", "border", "reflection"}, "zeros");
  return grid_sample(call.input(0), call.input(1),
                     {static_cast<GridSampling::Filter>(filter), static_cast<GridSampling::Outside>(outside),
                      call.integer("align_corners", 0) != 0});
}

Tensor affine_grid_node(Call& call) {
  const Shape shape = checked_shape(call, sizes_in(call, 1));
  require(shape.size() > 2, "the size {} must have batch, channel and spatial entries", shape);
  return affine_grid(call.input(0), part_of(shape, 2, shape.size()), call.integer("align_corners", 0) != 0);
}

RegionPooling roi_align(const Call& call) {
  const int corners = call.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"},
                                  call.opset() < 16 ? "output_half_pixel" : "half_pixel");
  const auto method = static_cast<RegionPooling::Method>(call.choice("mode", {"avg", "max"}, "avg"));
  return {call.input(0),
          call.input(1),
          call.input(2),
          method,
          call.integer("output_height", 1),
          call.integer("output_width", 1),
          call.real("spatial_scale", 1),
          call.integer("sampling_ratio", 0),
          corners == 0};
}

RegionPooling max_roi_pool(const Call& call) {
  const Integers bins = call.integers("pooled_shape");
  require(bins.size() == 2, "pooled_shape must have 2 entries, but is {}", bins);
  const Tensor rows = call.input(1);
  return {call.input(0), slice(rows, 1, 1, 4),         pick(rows, 1, 0), RegionPooling::largest_pixel, bins[0],
          bins[1],       call.real("spatial_scale", 1)};
}

Operator region_operator(RegionPooling (*read)(const Call&)) {
  const auto lower = [read](Call& call) {
    const RegionPooling pooling = read(call);
    call.give(
        pool_regions(pooling, call.builder.known_integers(call.measured ? *call.measured : region_window(pooling))));
  };
  const auto measure = [read](Call& call) { call.give(region_window(read(call))); };
  return {.lower = lower, .measure = std::make_shared<Operator>(Operator{measure})};
}

}  // namespace

void add_image_operators(OperatorTable& table) {
  add(table, "Resize", resize_node);
  add(table, "Upsample", upsample);
  add(table, "GridSample", grid_sample_node);
  add(table, "AffineGrid", affine_grid_node);
  table["RoiAlign"] = region_operator(roi_align);
  table["MaxRoiPool"] = region_operator(max_roi_pool);
}

}  // namespace marquet::core::onnx
