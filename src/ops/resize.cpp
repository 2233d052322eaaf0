#include "ops/resize.hpp"

#include <algorithm>
#include <cmath>

#include "ops/convert.hpp"
#include "ops/elementwise.hpp"
#include "ops/functions.hpp"
#include "ops/indexing.hpp"
#include "ops/reductions.hpp"
#include "ops/sampling.hpp"
#include "ops/views.hpp"

namespace marquet::core {
namespace {

// Where each position of the result lies in the input, along one axis.
Tensor source_coordinates(Tensor x, const ResizedAxis& axis, Resampling::Coordinates mode) {
  const Type type = x.type() == f64 ? f64 : f32;
  return x.builder().generate(type, {axis.extent}, [&](Point& point) {
    const auto real = [&](Expr size) { return cast(point.position(size), type); };
    const Scalar place = real(point.index[0]), from = real(x.extent(axis.axis)), to = real(axis.extent);
    const Scalar scale = axis.scale ? point.real(type, *axis.scale) : to / from;
    const Scalar centred = (place + 0.5) / scale - 0.5;
    switch (mode) {
      case Resampling::half_pixel:
        return centred;
      case Resampling::half_pixel_symmetric:
        return from / 2 * (1 - to / (scale * from)) + centred;
      case Resampling::pytorch_half_pixel:
        return select(to > 1, centred, 0);
      case Resampling::align_corners:
        return select(to > 1, place * (from - 1) / (to - 1), 0);
      case Resampling::asymmetric:
        return place / scale;
      case Resampling::tf_half_pixel_for_nn:
        return (place + 0.5) / scale;
      case Resampling::tf_crop_and_resize:
        break;
    }
    const Scalar spread =
        (from - 1) * axis.crop_start + place * (axis.crop_end - axis.crop_start) * (from - 1) / (to - 1);
    return select(to > 1, spread, (from - 1) * ((axis.crop_start + axis.crop_end) / 2));
  });
}

// The factor, if the axis only repeats each element.
std::optional<int64_t> repeat_count(Tensor x, const ResizedAxis& axis, const Resampling& resampling) {
  Sizes& sizes = x.sizes();
  const Expr extent = x.extent(axis.axis);
  const int64_t factor = sizes.example(axis.extent) / sizes.example(extent);
  const Resampling::Coordinates mode = resampling.coordinates;
  const bool floors = resampling.rounding == Resampling::floor;
  const bool rounds = !floors && resampling.rounding != Resampling::ceil;
  const bool centred = mode <= Resampling::pytorch_half_pixel;
  const bool from_corner = mode == Resampling::asymmetric || mode == Resampling::tf_half_pixel_for_nn;
  const bool copies = factor == 1
                          ? mode < Resampling::tf_half_pixel_for_nn
                          : resampling.filter == Resampling::nearest && (centred ? rounds : from_corner && floors);
  if (!copies || (axis.scale && *axis.scale != static_cast<double>(factor))) return {};
  return sizes.equal(axis.extent, extent * factor) ? std::optional(factor) : std::nullopt;
}

Scalar nearest_whole(Scalar coordinate, Resampling::Rounding rounding) {
  if (rounding == Resampling::round_prefer_floor) return apply(Op::ceil, coordinate - 0.5);
  if (rounding == Resampling::round_prefer_ceil) return apply(Op::floor, coordinate + 0.5);
  return apply(rounding == Resampling::floor ? Op::floor : Op::ceil, coordinate);
}

Tensor clamped_positions(Tensor positions, Expr extent) {
  return map(
      positions, [&](Scalar position) { return clamp(cast(position, i64), 0, position.writer().position(extent - 1)); },
      i64);
}

Tensor filter_axis(Tensor x, const ResizedAxis& axis, Tensor coordinates, const Resampling& resampling) {
  GraphBuilder& builder = x.builder();
  const Expr extent = x.extent(axis.axis);
  // Shrinking with antialiasing stretches the kernel over more of the input.
  double squeeze = 1;
  if (resampling.antialias) {
    const auto fixed = [&](Expr size) { return static_cast<double>(x.sizes().fix(size)); };
    squeeze = std::min(axis.scale ? *axis.scale : fixed(axis.extent) / fixed(extent), 1.0);
  }
  const auto reach = static_cast<int64_t>(std::ceil((resampling.filter == Resampling::cubic ? 2 : 1) / squeeze));

  // Both tables are [taps, positions].
  const Tensor positions = builder.generate(coordinates.type(), {2 * reach, axis.extent}, [&](Point& point) {
    return apply(Op::floor, point.broadcast(coordinates)) +
           cast(point.position(point.index[0] + 1 - reach), coordinates.type());
  });
  Tensor weights = map(positions, coordinates, [&](Scalar position, Scalar coordinate) {
    const Scalar distance = apply(Op::abs, position - coordinate) * squeeze;
    const Scalar weight = resampling.filter == Resampling::cubic ? cubic_weight(distance, resampling.cubic_coefficient)
                                                                 : relu(1 - distance);
    const Scalar exists = (position >= 0) & (position < cast(position.writer().position(extent), position.type()));
    return resampling.exclude_outside ? select(exists, weight, 0) : weight;
  });
  if (resampling.antialias || resampling.exclude_outside)
    weights = weights / reduce(weights, Reduction::sum, {0}, true);

  const Tensor sources = clamped_positions(positions, extent);
  const auto term = [&](Point& point, Expr tap) {
    const Index index = part_of(point.index, 0, x.rank()), entry{tap, index[axis.axis]};
    const Expr source = point.bound(point.at(sources, entry), extent);
    return point.at(x, replaced(index, axis.axis, source)) * point.at(weights, entry);
  };
  const Shape shape = replaced(x.shape(), axis.axis, axis.extent);
  if (squeeze < 1) {
    return builder.reduce(x.type(), shape, {2 * reach}, Op::add,
                          [&](Point& point) { return term(point, point.index.back()); });
  }
  return builder.generate(x.type(), shape, [&](Point& point) {
    Scalar sum = term(point, 0);
    for (int64_t tap = 1; tap < 2 * reach; ++tap) sum = sum + term(point, tap);
    return sum;
  });
}

Tensor resize_axis(Tensor x, const ResizedAxis& axis, const Resampling& resampling) {
  const Expr extent = x.extent(axis.axis);
  const Shape shape = replaced(x.shape(), axis.axis, axis.extent);
  if (const std::optional<int64_t> factor = repeat_count(x, axis, resampling)) {
    if (shape == x.shape()) return x;
    return view(x, shape, [&](const Index& index) { return replaced(index, axis.axis, index[axis.axis] / *factor); });
  }
  const Tensor coordinates = source_coordinates(x, axis, resampling.coordinates);
  const auto nearest = [&] {
    const Tensor wholes = map(coordinates, [&](Scalar place) { return nearest_whole(place, resampling.rounding); });
    return gather(x, clamped_positions(wholes, extent), axis.axis);
  };
  const Tensor result =
      resampling.filter == Resampling::nearest ? nearest() : filter_axis(x, axis, coordinates, resampling);
  if (resampling.coordinates != Resampling::tf_crop_and_resize) return result;
  return map(result, along_axis(coordinates, axis.axis, x.rank()), [&](Scalar value, Scalar place) {
    const Scalar outside = (place < 0) | (place > cast(place.writer().position(extent - 1), place.type()));
    return select(outside, resampling.extrapolation, value);
  });
}

}  // namespace

Tensor resize(Tensor x, const std::vector<ResizedAxis>& axes, const Resampling& resampling) {
  Shape shape = x.shape();
  for (const ResizedAxis& axis : axes) {
    require(!x.sizes().less(axis.extent, 0), "axis {} cannot be resized to {}", axis.axis,
            x.sizes().example(axis.extent));
    shape[resolve_axis(axis.axis, x.rank())] = axis.extent;
  }
  if (is_empty(x.sizes(), shape)) return filled(x.builder(), x.type(), shape, 0);
  require(!is_empty(x), "an input of shape {} has nothing to resize", example_shape(x));

  const bool blends = resampling.filter != Resampling::nearest;
  if (blends) require_number(x);
  Tensor result = blends && x.type() != f64 ? convert(x, f32) : x;
  // The last axis first: its gathers are the slowest, and an image that grows is still small then.
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) result = resize_axis(result, *axis, resampling);
  if (blends && is_integer(x.type())) result = map(result, [](Scalar value) { return apply(Op::round, value); });
  return convert(result, x.type());
}

}  // namespace marquet::core
