#include "ops/regions.hpp"

#include "ops/elementwise.hpp"
#include "ops/functions.hpp"
#include "ops/indexing.hpp"
#include "ops/sampling.hpp"
#include "ops/views.hpp"

namespace marquet::core {
namespace {

void check(const RegionPooling& pooling) {
  require_float(pooling.x);
  require_same_type(pooling.x, pooling.regions);
  require_rank(pooling.x, 4, "the input");
  require_rank(pooling.regions, 2, "the regions");
  require_shape(pooling.regions, {pooling.regions.extent(0), 4}, "the regions");
  require_shape(pooling.images, {pooling.regions.extent(0)}, "the batch indices");
  require(pooling.height > 0 && pooling.width > 0 && pooling.samples >= 0,
          "the output size must be positive and the sample count not negative, but they are {} by {} and {}",
          pooling.height, pooling.width, pooling.samples);
}

int64_t bins_along(int axis, const RegionPooling& pooling) { return axis == 0 ? pooling.height : pooling.width; }

// Where the region of a point starts (side 0) or ends along an axis, in pixels.
Scalar corner(Point& point, int axis, int side, const RegionPooling& pooling) {
  return point.at(pooling.regions, {point.index[0], 2 * side + 1 - axis}) * pooling.scale;
}

// One axis of a region that is sampled.
struct RegionAxis {
  Scalar start, bin, samples;
};

RegionAxis region_axis(Point& point, int axis, const RegionPooling& pooling) {
  const auto edge = [&](int side) { return corner(point, axis, side, pooling) - (pooling.half_pixel ? 0.5 : 0); };
  const Scalar length = pooling.half_pixel ? edge(1) - edge(0) : maximum(edge(1) - edge(0), 1);
  const Scalar bin = length / static_cast<double>(bins_along(axis, pooling));
  return {edge(0), bin,
          pooling.samples > 0 ? constant_like(bin, static_cast<double>(pooling.samples)) : apply(Op::ceil, bin)};
}

// The two pixels around each sample along one axis, which all channels share. Both are [regions, bins, samples, 2].
struct SampleTables {
  Tensor positions, weights;
};

SampleTables sample_tables(int axis, Expr samples, const RegionPooling& pooling) {
  const Tensor x = pooling.x;
  const Shape shape{pooling.regions.extent(0), bins_along(axis, pooling), samples, 2};
  const auto tap = [&](Point& point) -> Tap {
    const RegionAxis region = region_axis(point, axis, pooling);
    const auto real = [&](Expr size) { return as_real(point, size, x.type()); };
    const Scalar extent = real(x.extent(axis + 2)), count = maximum(region.samples, 1), sample = real(point.index[2]);
    // A region with fewer samples than the table repeats its last, which a maximum ignores and an average must skip.
    const Scalar coordinate =
        region.start + real(point.index[1]) * region.bin + (minimum(sample, count - 1) + 0.5) * region.bin / count;
    const Taps taps = linear_taps(clamp(coordinate, 0, extent - 1));
    const Scalar near = (coordinate >= -1) & (coordinate <= extent) & (region.samples > 0);
    const Scalar weight = select(near, select(equal(real(point.index[3]), 0), taps[0].weight, taps[1].weight), 0);
    return {minimum(taps[0].position + real(point.index[3]), extent - 1),
            pooling.method == RegionPooling::mean_of_samples ? select(sample < count, weight / count, 0) : weight};
  };
  return {x.builder().generate(i32, shape, [&](Point& point) { return tap(point).position; }),
          x.builder().generate(register_type(x.type()), shape, [&](Point& point) { return tap(point).weight; })};
}

Tensor pool_samples(const RegionPooling& pooling, const Shape& shape, const Shape& window) {
  const Tensor x = pooling.x;
  const std::array tables{sample_tables(0, window[0], pooling), sample_tables(1, window[1], pooling)};
  const Op fold = pooling.method == RegionPooling::mean_of_samples ? Op::add : Op::maximum;
  return x.builder().reduce(x.type(), shape, window, fold, [&](Point& point) {
    const Index& at = point.index;
    std::optional<Scalar> total;
    for (int neighbour = 0; neighbour < 4; ++neighbour) {
      Index source{point.bound(point.at(pooling.images, {at[0]}), x.extent(0)), at[1]};
      std::vector<Scalar> weights;
      for (int axis = 0; axis < 2; ++axis) {
        const Index entry{at[0], at[axis + 2], at[axis + 4], neighbour >> axis & 1};
        source.push_back(point.bound(point.at(tables[axis].positions, entry), x.extent(axis + 2)));
        weights.push_back(point.at(tables[axis].weights, entry));
      }
      const Scalar term = point.at(x, source) * (weights[0] * weights[1]);
      total = total ? apply(fold, *total, term) : term;
    }
    return *total;
  });
}

// Along one axis, the first pixel of each bin and the one after its last: [regions, bins, 2].
Tensor bin_edges(int axis, const RegionPooling& pooling) {
  const Tensor x = pooling.x;
  const Expr bins = bins_along(axis, pooling);
  return x.builder().generate(i64, {pooling.regions.extent(0), bins, 2}, [&](Point& point) {
    const auto pixel = [&](int side) { return round_away_from_zero(corner(point, axis, side, pooling)); };
    const Scalar bin = maximum(pixel(1) - pixel(0) + 1, 1) / as_real(point, bins, x.type());
    const Scalar place = as_real(point, point.index[1] + point.index[2], x.type()) * bin;
    const Scalar edge = select(point.inside({{point.index[2], 1}}), apply(Op::floor, place), apply(Op::ceil, place));
    return clamp(cast(pixel(0) + edge, i64), 0, point.position(x.extent(axis + 2)));
  });
}

Tensor pool_pixels(const RegionPooling& pooling, const Shape& shape, const Shape& window) {
  const Tensor x = pooling.x;
  const std::array edges{bin_edges(0, pooling), bin_edges(1, pooling)};
  const Tensor maxima = x.builder().reduce(x.type(), shape, window, Op::maximum, [&](Point& point) {
    Scalar in_bin = point.integer(boolean, 1);
    Index source{position_from(point.at(pooling.images, {point.index[0]}), x.extent(0)), point.index[1]};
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

Tensor longest_bin(int axis, const RegionPooling& pooling) {
  GraphBuilder& builder = pooling.x.builder();
  if (pooling.method != RegionPooling::largest_pixel) {
    return builder.reduce(i64, {}, {pooling.regions.extent(0)}, Op::maximum,
                          [&](Point& point) { return cast(region_axis(point, axis, pooling).samples, i64); });
  }
  const Tensor edges = bin_edges(axis, pooling);
  return builder.reduce(i64, {}, part_of(edges.shape(), 0, 2), Op::maximum, [&](Point& point) {
    return point.at(edges, joined(point.index, {1})) - point.at(edges, joined(point.index, {0}));
  });
}

}  // namespace

Tensor region_window(const RegionPooling& pooling) {
  check(pooling);
  if (pooling.samples > 0) return integer_vector(pooling.x.builder(), {pooling.samples, pooling.samples});
  return map(stack({longest_bin(0, pooling), longest_bin(1, pooling)}, 0),
             [](Scalar count) { return maximum(count, 1); });
}

Tensor pool_regions(const RegionPooling& pooling, const Shape& window) {
  check(pooling);
  const Tensor x = pooling.x;
  const Shape shape{pooling.regions.extent(0), x.extent(1), pooling.height, pooling.width};
  if (is_empty(pooling.regions)) return filled(x.builder(), x.type(), shape, 0);
  require(!is_empty(x), "an input of shape {} has nothing to sample", example_shape(x));
  return (pooling.method == RegionPooling::largest_pixel ? pool_pixels : pool_samples)(pooling, shape, window);
}

}  // namespace marquet::core
