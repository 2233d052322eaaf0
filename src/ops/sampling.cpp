#include "ops/sampling.hpp"

#include "ops/elementwise.hpp"
#include "ops/functions.hpp"
#include "ops/indexing.hpp"
#include "ops/views.hpp"
#include "ops/window.hpp"

namespace marquet::core {
namespace {

Scalar as_real(Point& point, Expr size, Type type) { return cast(point.position(size), register_type(type)); }

// The position nearest to a whole float that lies along an axis.
Expr nearest_position(Point& point, Scalar coordinate, Expr extent) {
  return point.bound(clamp(cast(coordinate, i64), 0, point.position(extent - 1)), extent);
}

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

void require_regions(Tensor x, Tensor regions, Tensor images, const RegionPooling& pooling) {
  require_float(x);
  require_same_type(x, regions);
  require_rank(x, 4, "the input");
  require_rank(regions, 2, "the regions");
  require_shape(regions, {regions.extent(0), 4}, "the regions");
  require_shape(images, {regions.extent(0)}, "the batch indices");
  require(pooling.height > 0 && pooling.width > 0 && pooling.samples >= 0,
          "the output size must be positive and the sample count not negative, but they are {} by {} and {}",
          pooling.height, pooling.width, pooling.samples);
}

// One axis of a region that is being aligned, in pixels.
struct RegionAxis {
  Scalar start, bin, samples;
};

RegionAxis region_axis(Point& point, Tensor regions, int axis, const RegionPooling& pooling) {
  const auto edge = [&](int column) {
    return point.at(regions, {point.index[0], column - axis}) * pooling.scale - (pooling.half_pixel ? 0.5 : 0);
  };
  const Scalar length = pooling.half_pixel ? edge(3) - edge(1) : maximum(edge(3) - edge(1), 1);
  const Scalar bin = length / static_cast<double>(axis == 0 ? pooling.height : pooling.width);
  return {edge(1), bin,
          pooling.samples > 0 ? constant_like(bin, static_cast<double>(pooling.samples)) : apply(Op::ceil, bin)};
}

// The most samples that any bin has along an axis, which the data decides unless the count is given.
Expr most_samples(Tensor regions, int axis, const RegionPooling& pooling) {
  if (pooling.samples > 0) return pooling.samples;
  GraphBuilder& builder = regions.builder();
  const Tensor most = builder.reduce(i64, {}, {regions.extent(0)}, Op::maximum, [&](Point& point) {
    return cast(region_axis(point, regions, axis, pooling).samples, i64);
  });
  return builder.known_integers(map(most, [](Scalar count) { return maximum(count, 1); }))[0];
}

}  // namespace

Taps linear_taps(Scalar coordinate) {
  const Scalar lower = apply(Op::floor, coordinate), fraction = coordinate - lower;
  return {{lower, 1 - fraction}, {lower + 1, fraction}};
}

Scalar cubic_weight(Scalar distance, double coefficient) {
  const Scalar inner = (distance * (coefficient + 2) - (coefficient + 3)) * square(distance) + 1;
  const Scalar outer = (((distance - 5) * distance + 8) * distance - 4) * coefficient;
  return select(distance <= 1, inner, select(distance < 2, outer, 0));
}

Scalar interpolate(Point& point, Tensor x, const Index& leading, std::span<const Taps> axes, Op fold) {
  if (axes.empty()) return point.at(x, leading);
  const Expr extent = x.shape()[leading.size()];
  std::optional<Scalar> total;
  for (const Tap& tap : axes[0]) {
    const Index index = joined(leading, {nearest_position(point, tap.position, extent)});
    const Scalar value = cast(interpolate(point, x, index, axes.subspan(1), fold), tap.position.type());
    const Scalar exists = (tap.position >= 0) & (tap.position < as_real(point, extent, tap.position.type()));
    const Scalar term = select(exists, value * tap.weight, 0);
    total = total ? apply(fold, *total, term) : term;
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

Tensor region_align(Tensor x, Tensor regions, Tensor images, const RegionPooling& pooling) {
  require_regions(x, regions, images, pooling);
  const Shape shape{regions.extent(0), x.extent(1), pooling.height, pooling.width};
  if (is_empty(regions)) return filled(x.builder(), x.type(), shape, 0);
  const Shape samples{most_samples(regions, 0, pooling), most_samples(regions, 1, pooling)};
  const Op fold = pooling.average ? Op::add : Op::maximum;
  return x.builder().reduce(x.type(), shape, samples, fold, [&](Point& point) {
    std::vector<Taps> axes;
    Scalar wanted = point.integer(boolean, 1), near = wanted, count = 1;
    for (int axis = 0; axis < 2; ++axis) {
      const RegionAxis region = region_axis(point, regions, axis, pooling);
      const Scalar sample = as_real(point, point.index[axis + 4], x.type());
      const Scalar extent = as_real(point, x.extent(axis + 2), x.type());
      const Scalar coordinate = region.start + as_real(point, point.index[axis + 2], x.type()) * region.bin +
                                (sample + 0.5) * region.bin / region.samples;
      wanted = wanted & (sample < maximum(region.samples, 1));
      near = near & (coordinate >= -1) & (coordinate <= extent) & (region.samples > 0);
      count = count * maximum(region.samples, 1);
      axes.push_back(linear_taps(clamp(coordinate, 0, extent - 1)));
    }
    const Index leading{position_from(point.at(images, {point.index[0]}), x.extent(0)), point.index[1]};
    const Scalar value = select(near, interpolate(point, x, leading, axes, fold), 0);
    return pooling.average ? select(wanted, value / count, 0) : select(wanted, value, lowest(point, x.type()));
  });
}

Tensor region_max_pool(Tensor x, Tensor regions, Tensor images, const RegionPooling& pooling) {
  require_regions(x, regions, images, pooling);
  const Shape shape{regions.extent(0), x.extent(1), pooling.height, pooling.width};
  // Bins differ in size, so the window is the whole image and each pixel is tested.
  const Tensor maxima = x.builder().reduce(x.type(), shape, spatial_shape(x), Op::maximum, [&](Point& point) {
    Scalar in_bin = point.integer(boolean, 1);
    for (int axis = 0; axis < 2; ++axis) {
      const auto edge = [&](int column) {
        return round_away_from_zero(point.at(regions, {point.index[0], column - axis}) * pooling.scale);
      };
      const Scalar bin = maximum(edge(3) - edge(1) + 1, 1) / as_real(point, shape[axis + 2], x.type());
      const Scalar number = as_real(point, point.index[axis + 2], x.type());
      const Scalar pixel = as_real(point, point.index[axis + 4], x.type()) - edge(1);
      in_bin = in_bin & (pixel >= apply(Op::floor, number * bin)) & (pixel < apply(Op::ceil, (number + 1) * bin));
    }
    const Expr image = position_from(point.at(images, {point.index[0]}), x.extent(0));
    return select(in_bin, point.at(x, {image, point.index[1], point.index[4], point.index[5]}),
                  lowest(point, x.type()));
  });
  return map(maxima, [&](Scalar value) { return select(equal(value, lowest(value.writer(), x.type())), 0, value); });
}

}  // namespace marquet::core
