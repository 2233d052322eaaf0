#include "ops/sampling.hpp"

#include "ops/elementwise.hpp"
#include "ops/functions.hpp"
#include "ops/views.hpp"

namespace marquet::core {
namespace {

// Brings a coordinate back into the image, for the modes that have no zeros.
Scalar brought_inside(Scalar coordinate, Scalar extent, const GridSampling& sampling) {
  if (sampling.outside == GridSampling::zeros) return coordinate;
  if (sampling.outside == GridSampling::reflection) {
    const double margin = sampling.align_corners ? 0 : 0.5;
    const Scalar width = extent - 1 + 2 * margin;
    const Scalar phase = apply(Op::remainder, apply(Op::abs, coordinate + margin), width * 2);
    coordinate = select(width > 0, minimum(phase, width * 2 - phase) - margin, 0);
  }
  return clamp(coordinate, 0, extent - 1);
}

Taps grid_taps(Scalar normalized, Scalar extent, const GridSampling& sampling) {
  const Scalar coordinate =
      sampling.align_corners ? (normalized + 1) / 2 * (extent - 1) : ((normalized + 1) * extent - 1) / 2;
  const Scalar inside = brought_inside(coordinate, extent, sampling);
  if (sampling.filter == GridSampling::nearest) return {{apply(Op::round, inside), 1}};
  if (sampling.filter == GridSampling::linear) return linear_taps(inside);
  Taps taps;
  for (int offset = -1; offset <= 2; ++offset) {
    const Scalar position = apply(Op::floor, coordinate) + offset;
    taps.push_back(
        {brought_inside(position, extent, sampling), cubic_weight(apply(Op::abs, coordinate - position), -0.75)});
  }
  return taps;
}

}  // namespace

Scalar as_real(Point& point, Expr size, Type type) { return cast(point.position(size), register_type(type)); }

Taps linear_taps(Scalar coordinate) {
  const Scalar lower = apply(Op::floor, coordinate), fraction = coordinate - lower;
  return {{lower, 1 - fraction}, {lower + 1, fraction}};
}

Scalar cubic_weight(Scalar distance, double coefficient) {
  const Scalar inner = (distance * (coefficient + 2) - (coefficient + 3)) * square(distance) + 1;
  const Scalar outer = (((distance - 5) * distance + 8) * distance - 4) * coefficient;
  return select(distance <= 1, inner, select(distance < 2, outer, 0));
}

Scalar interpolate(Point& point, Tensor x, const Index& leading, std::span<const Taps> axes, const Guards& guards) {
  if (axes.empty()) return point.at(x, leading, guards);
  const Expr extent = x.shape()[leading.size()];
  std::optional<Scalar> total;
  for (const Tap& tap : axes[0]) {
    const Scalar exists = (tap.position >= 0) & (tap.position < as_real(point, extent, tap.position.type()));
    // A tap that does not exist is at -1, where the guard makes it read 0.
    const Scalar place = cast(select(exists, tap.position, -1), i64) + 1;
    const Expr position = point.bound(minimum(place, point.position(extent)), extent + 1) - 1;
    Guards inside = guards;
    inside.push_back({position, extent});
    const Scalar value = interpolate(point, x, joined(leading, {position}), axes.subspan(1), inside);
    const Scalar term = cast(value, tap.position.type()) * select(exists, tap.weight, constant_like(tap.position, 0));
    total = total ? *total + term : term;
  }
  return total.value();
}

Tensor grid_sample(Tensor x, Tensor grid, const GridSampling& sampling) {
  require_float(grid);
  require(x.rank() >= 3 && x.rank() <= 5, "the input must have 1 to 3 spatial axes, but has shape {}",
          example_shape(x));
  require_rank(grid, x.rank(), "the grid");
  const int rank = x.rank() - 2;
  const Shape positions = part_of(grid.shape(), 1, rank + 1);
  require_shape(grid, joined(inserted(positions, 0, x.extent(0)), {rank}), "the grid");
  return x.builder().generate(x.type(), joined(part_of(x.shape(), 0, 2), positions), [&](Point& point) {
    std::vector<Taps> axes;
    for (int axis = 0; axis < rank; ++axis) {
      const Scalar normalized = point.at(grid, joined(removed(point.index, 1), {rank - 1 - axis}));
      const Type type = x.type() == f64 ? f64 : normalized.type();
      axes.push_back(grid_taps(cast(normalized, type), as_real(point, x.extent(axis + 2), type), sampling));
    }
    return interpolate(point, x, part_of(point.index, 0, 2), axes);
  });
}

Tensor affine_grid(Tensor matrices, const Shape& positions, bool align_corners) {
  const auto rank = static_cast<int>(positions.size());
  require_float(matrices);
  require_rank(matrices, 3, "the matrices");
  require_shape(matrices, {matrices.extent(0), rank, rank + 1}, "the matrices");
  const Type type = matrices.type();
  return matrices.builder().generate(
      type, joined(inserted(positions, 0, matrices.extent(0)), {rank}), [&](Point& point) {
        const auto entry = [&](int column) { return point.at(matrices, {point.index[0], point.index.back(), column}); };
        Scalar sum = entry(rank);
        for (int axis = 0; axis < rank; ++axis) {
          const Expr step = point.index[axis + 1] * 2 + (align_corners ? 0 : 1);
          const Expr steps = align_corners ? max(positions[axis] - 1, 1) : positions[axis];
          sum = sum + entry(rank - 1 - axis) * (as_real(point, step, type) / as_real(point, steps, type) - 1);
        }
        return sum;
      });
}

}  // namespace marquet::core
