#include "ops/sampling.hpp"

#include "ops/elementwise.hpp"
#include "ops/functions.hpp"
#include "ops/indexing.hpp"
#include "ops/views.hpp"
#include "ops/window.hpp"

namespace marquet::core {
namespace {

Scalar as_real(Point& point, Expr size, Type type) { return cast(point.position(size), register_type(type)); }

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

// The two pixels around each sample along one axis, which all channels share. Both are [regions, bins, samples, 2].
struct SampleTables {
  Tensor positions, weights;
};

SampleTables sample_tables(Tensor x, Tensor regions, int axis, const RegionPooling& pooling) {
  const Shape shape{regions.extent(0), axis == 0 ? pooling.height : pooling.width, most_samples(regions, axis, pooling),
                    2};
  const auto tap = [&](Point& point) -> Tap {
    const RegionAxis region = region_axis(point, regions, axis, pooling);
    const auto real = [&](Expr size) { return as_real(point, size, x.type()); };
    const Scalar extent = real(x.extent(axis + 2)), count = maximum(region.samples, 1), sample = real(point.index[2]);
    // A region with fewer samples than the table repeats its last, which a maximum ignores and an average must skip.
    const Scalar coordinate =
        region.start + real(point.index[1]) * region.bin + (minimum(sample, count - 1) + 0.5) * region.bin / count;
    const Taps taps = linear_taps(clamp(coordinate, 0, extent - 1));
    const Scalar near = (coordinate >= -1) & (coordinate <= extent) & (region.samples > 0);
    const Scalar weight = select(near, select(equal(real(point.index[3]), 0), taps[0].weight, taps[1].weight), 0);
    return {minimum(taps[0].position + real(point.index[3]), extent - 1),
            pooling.average ? select(sample < count, weight / count, 0) : weight};
  };
  GraphBuilder& builder = x.builder();
  return {builder.generate(i32, shape, [&](Point& point) { return tap(point).position; }),
          builder.generate(register_type(x.type()), shape, [&](Point& point) { return tap(point).weight; })};
}

// Along one axis, the first pixel of each bin and the one after its last: [regions, bins, 2].
Tensor bin_edges(Tensor x, Tensor regions, int axis, const RegionPooling& pooling) {
  const Expr bins = axis == 0 ? pooling.height : pooling.width;
  return x.builder().generate(i64, {regions.extent(0), bins, 2}, [&](Point& point) {
    const auto corner = [&](int column) {
      return round_away_from_zero(point.at(regions, {point.index[0], column - axis}) * pooling.scale);
    };
    const Scalar bin = maximum(corner(3) - corner(1) + 1, 1) / as_real(point, bins, x.type());
    const Scalar place = as_real(point, point.index[1] + point.index[2], x.type()) * bin;
    const Scalar edge = select(point.inside({{point.index[2], 1}}), apply(Op::floor, place), apply(Op::ceil, place));
    return clamp(cast(corner(1) + edge, i64), 0, point.position(x.extent(axis + 2)));
  });
}

Expr longest_bin(Tensor edges) {
  const Tensor most = edges.builder().reduce(i64, {}, part_of(edges.shape(), 0, 2), Op::maximum, [&](Point& point) {
    return maximum(point.at(edges, joined(point.index, {1})) - point.at(edges, joined(point.index, {0})), 1);
  });
  return edges.builder().known_integers(most)[0];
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

Tensor region_align(Tensor x, Tensor regions, Tensor images, const RegionPooling& pooling) {
  require_regions(x, regions, images, pooling);
  const Shape shape{regions.extent(0), x.extent(1), pooling.height, pooling.width};
  if (is_empty(regions)) return filled(x.builder(), x.type(), shape, 0);
  require(!is_empty(x), "an input of shape {} has nothing to sample", example_shape(x));
  const std::array tables{sample_tables(x, regions, 0, pooling), sample_tables(x, regions, 1, pooling)};
  const Shape samples{tables[0].weights.extent(2), tables[1].weights.extent(2)};
  const Op fold = pooling.average ? Op::add : Op::maximum;
  return x.builder().reduce(x.type(), shape, samples, fold, [&](Point& point) {
    const Index& at = point.index;
    std::optional<Scalar> total;
    for (int corner = 0; corner < 4; ++corner) {
      Index source{point.bound(point.at(images, {at[0]}), x.extent(0)), at[1]};
      std::vector<Scalar> weights;
      for (int axis = 0; axis < 2; ++axis) {
        const Index entry{at[0], at[axis + 2], at[axis + 4], corner >> axis & 1};
        source.push_back(point.bound(point.at(tables[axis].positions, entry), x.extent(axis + 2)));
        weights.push_back(point.at(tables[axis].weights, entry));
      }
      const Scalar term = point.at(x, source) * (weights[0] * weights[1]);
      total = total ? apply(fold, *total, term) : term;
    }
    return *total;
  });
}

Tensor region_max_pool(Tensor x, Tensor regions, Tensor images, const RegionPooling& pooling) {
  require_regions(x, regions, images, pooling);
  const Shape shape{regions.extent(0), x.extent(1), pooling.height, pooling.width};
  if (is_empty(regions)) return filled(x.builder(), x.type(), shape, 0);
  require(!is_empty(x), "an input of shape {} has nothing to sample", example_shape(x));
  const std::array edges{bin_edges(x, regions, 0, pooling), bin_edges(x, regions, 1, pooling)};
  // Bins differ in size, so the window is that of the largest and each pixel is tested.
  const Shape window{longest_bin(edges[0]), longest_bin(edges[1])};
  const Tensor maxima = x.builder().reduce(x.type(), shape, window, Op::maximum, [&](Point& point) {
    Scalar in_bin = point.integer(boolean, 1);
    Index source{position_from(point.at(images, {point.index[0]}), x.extent(0)), point.index[1]};
    for (int axis = 0; axis < 2; ++axis) {
      const auto edge = [&](int side) { return point.at(edges[axis], {point.index[0], point.index[axis + 2], side}); };
      const Scalar pixel = edge(0) + point.position(point.index[axis + 4]);
      in_bin = in_bin & (pixel < edge(1));
      source.push_back(point.bound(minimum(pixel, point.position(x.extent(axis + 2) - 1)), x.extent(axis + 2)));
    }
    return select(in_bin, point.at(x, source), lowest(point, x.type()));
  });
  return map(maxima, [&](Scalar value) { return select(equal(value, lowest(value.writer(), x.type())), 0, value); });
}

}  // namespace marquet::core
