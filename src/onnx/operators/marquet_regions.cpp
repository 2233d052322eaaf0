// The YOLO layers, and the kinds of pooling over regions of interest that ONNX lacks.
#include <numbers>

#include "onnx/operators/marquet.hpp"
#include "ops/convert.hpp"
#include "ops/elementwise.hpp"
#include "ops/functions.hpp"
#include "ops/normalization.hpp"
#include "ops/views.hpp"

namespace marquet::core::onnx {
namespace {

Tensor image_input(const Call& call, size_t number) {
  const Tensor x = call.input(number);
  require_float(x);
  require(x.rank() == 4, "the input must be [batch, features, y, x], but is {}", x.shape());
  return x;
}

void region_yolo(Call& call) {
  const Tensor x = image_input(call, 0);
  const int64_t classes = positive_from(call, "classes"), coordinates = call.integer("coords", 4);
  require(coordinates >= 2, "a box needs at least 2 coordinates, but `coords` is {}", coordinates);
  const int64_t entries = coordinates + 1 + classes;
  const Expr anchors = divide_evenly(x.sizes(), x.extent(1), entries, "the feature count");
  std::vector<Tensor> parts = split(split_axis(x, 1, {anchors, entries}), 2, {2, coordinates - 2, 1, classes});
  const auto squashed = [](Tensor part) { return map(part, [](Scalar value) { return apply(Op::sigmoid, value); }); };
  const bool is_version_2 = call.integer("softmax", 1) != 0;
  const Tensor scores = is_version_2 ? normalize(parts[3], Normalize::softmax, {2}) : squashed(parts[3]);
  const Tensor result = concat({squashed(parts[0]), parts[1], squashed(parts[2]), scores}, 2);
  call.give(merge_axes(result, 1, is_version_2 ? 5 : 3));
}

void reorg_yolo(Call& call) {
  const Tensor x = call.input(0);
  require(x.rank() == 4, "the input must be [batch, features, y, x], but is {}", x.shape());
  const int64_t stride = positive_from(call, "stride");
  const Expr area = Expr(stride) * stride;
  const auto divided = [&](int axis, Expr by) { return divide_evenly(x.sizes(), x.extent(axis), by, "the extent"); };
  const Tensor spread = reshape(x, {x.extent(0), divided(1, area), x.extent(2) * stride, x.extent(3) * stride});
  call.give(reshape(space_to_depth(spread, {stride, stride}, BlockOrder::blocks_first),
                    {x.extent(0), x.extent(1) * area, divided(2, stride), divided(3, stride)}));
}

// Coordinates come in pairs, y then x, and each rule below is written for one of the two.
using Pair = std::array<Scalar, 2>;
Pair for_both(const std::function<Scalar(int axis)>& rule) { return {rule(0), rule(1)}; }

Scalar as_real(Point& point, Expr value) { return cast(point.position(value), f32); }

// Rows of [image, x0, y0, x1, y1], pooled into [regions, features, y bins, x bins].
struct Regions {
  Tensor rows;
  Shape bins;

  Regions(const Call& call, size_t number) : rows(convert(call.input(number), f32)) {
    require(rows.rank() == 2 && rows.sizes().equal(rows.extent(1), 5),
            "regions must be rows of [image, x0, y0, x1, y1], but are {}", rows.shape());
    const Integers given = call.integers("pooled_shape");
    require(given.size() == 2 && given[0] > 0 && given[1] > 0, "`pooled_shape` needs 2 positive extents, but is {}",
            given);
    bins = to_shape(given);
  }
  Shape result(Expr features) const { return {rows.extent(0), features, bins[0], bins[1]}; }
  Expr image(Point& point, Tensor x) const { return point.bound(cast(entry(point, 0), i64), x.extent(0)); }
  Scalar start(Point& point, int axis) const { return entry(point, 2 - axis); }
  Scalar end(Point& point, int axis) const { return entry(point, 4 - axis); }
  Scalar entry(Point& point, int column) const { return point.at(rows, {point.index[0], column}); }
};

Scalar last_of(Point& point, Tensor x, int axis) { return as_real(point, x.extent(2 + axis) - 1); }

// A place outside the plane is moved to its edge.
Scalar interpolate(Point& point, Tensor x, Expr image, Expr feature, const Pair& place) {
  const Pair inside = for_both([&](int axis) { return clamp(place[axis], 0, last_of(point, x, axis)); });
  const auto neighbour = [&](int axis, Op rounding) {
    return point.bound(cast(apply(rounding, inside[axis]), i64), x.extent(2 + axis));
  };
  const auto blend = [&](int axis, const std::function<Scalar(Expr)>& at) {
    const Scalar low = at(neighbour(axis, Op::floor));
    return low + (at(neighbour(axis, Op::ceil)) - low) * (inside[axis] - apply(Op::floor, inside[axis]));
  };
  return blend(0, [&](Expr row) {
    return blend(1, [&](Expr column) { return cast(point.at(x, {image, feature, row, column}), f32); });
  });
}

// Whether a place lies no further than `margin` outside the plane.
Scalar is_near(Point& point, Tensor x, const Pair& place, double margin) {
  const Pair near =
      for_both([&](int axis) { return (place[axis] >= -margin) & (place[axis] <= last_of(point, x, axis) + margin); });
  return near[0] & near[1];
}

Tensor bilinear_pool(Tensor x, const Regions& regions) {
  return x.builder().generate(x.type(), regions.result(x.extent(1)), [&](Point& point) {
    const Pair place = for_both([&](int axis) {
      const Scalar start = regions.start(point, axis), end = regions.end(point, axis);
      const auto gaps = static_cast<double>(regions.bins[axis].constant() - 1);
      if (gaps == 0) return (start + end) * 0.5 * last_of(point, x, axis);
      const Scalar share = as_real(point, point.index[2 + axis]) / gaps;
      return (start * (1 - share) + end * share) * last_of(point, x, axis);
    });
    return select(is_near(point, x, place, 0), interpolate(point, x, regions.image(point, x), point.index[1], place),
                  0);
  });
}

// R-FCN's pooling: each bin averages its own group of features, over its pixels or over a grid of shifted samples.
class PositionSensitivePool {
 public:
  PositionSensitivePool(const Call& call, Tensor x, const Regions& regions)
      : call_(call),
        x_(x),
        regions_(regions),
        features_(divide_evenly(x.sizes(), x.extent(1), product(regions.bins), "the feature count")),
        scale_(call.real("spatial_scale", 1)) {}

  Tensor over_pixels() const {
    return mean(part_of(x_.shape(), 2, 4), [&](Point& point) -> Pair {
      const Pair covered = for_both([&](int axis) {
        const Scalar pixel = as_real(point, point.index[4 + axis]);
        return (pixel >= apply(Op::floor, edge(point, axis, 0))) & (pixel < apply(Op::ceil, edge(point, axis, 1)));
      });
      const Index index{regions_.image(point, x_), feature(point), point.index[4], point.index[5]};
      return {covered[0] & covered[1], cast(point.at(x_, index), f32)};
    });
  }

  Tensor over_samples() const {
    const int64_t samples = positive_from(call_, "sampling_ratio", 1);
    const double reach = call_.real("offset_scale", 1);
    const auto offsets = call_.optional_input(2);
    if (offsets) {
      require(offsets->rank() == 4 && x_.sizes().equal(offsets->extent(0), regions_.rows.extent(0)),
              "offsets must be [{}, 2 * classes, y parts, x parts], but are {}", regions_.rows.extent(0),
              offsets->shape());
    }
    return mean({samples, samples}, [&](Point& point) -> Pair {
      const Pair place = for_both([&](int axis) {
        const Scalar at = edge(point, axis, as_real(point, point.index[4 + axis]) / static_cast<double>(samples)) - 0.5;
        return offsets ? at + shift(point, *offsets, axis) * reach * size(point, axis) : at;
      });
      return {is_near(point, x_, place, 0.5), interpolate(point, x_, regions_.image(point, x_), feature(point), place)};
    });
  }

 private:
  Expr feature(const Point& point) const {
    return flatten(part_of(point.index, 1, 4), joined({features_}, regions_.bins));
  }
  Scalar start(Point& point, int axis) const { return round_away_from_zero(regions_.start(point, axis)) * scale_; }
  Scalar size(Point& point, int axis) const {
    return maximum((round_away_from_zero(regions_.end(point, axis)) + 1) * scale_ - start(point, axis), 0.1);
  }
  // The place that lies `share` of the way through the point's bin.
  Scalar edge(Point& point, int axis, Scalar share) const {
    const Scalar bin = size(point, axis) / as_real(point, regions_.bins[axis]);
    return (as_real(point, point.index[2 + axis]) + share) * bin + start(point, axis);
  }
  Scalar shift(Point& point, Tensor offsets, int axis) const {
    const Expr classes = divide_evenly(x_.sizes(), offsets.extent(1), 2, "axis 1 of the offsets");
    const Expr group = point.index[1] / divide_evenly(x_.sizes(), features_, classes, "the output's feature count");
    const auto part = [&](int along) {
      return point.index[2 + along] * offsets.extent(2 + along) / regions_.bins[along];
    };
    return cast(point.at(offsets, {point.index[0], group * 2 + 1 - axis, part(0), part(1)}), f32);
  }
  // `sample` gives whether a point of the window counts, and its value. A bin where none counts is 0.
  Tensor mean(const Shape& window, const std::function<Pair(Point&)>& sample) const {
    const auto total = [&](Expr features, const Binary& term) {
      return x_.builder().reduce(f32, regions_.result(features), window, Op::add, [&](Point& point) {
        const Pair taken = sample(point);
        return term(taken[0], taken[1]);
      });
    };
    const Tensor sums = total(features_, [](Scalar counts, Scalar value) { return select(counts, value, 0); });
    const Tensor counts = total(features_, [](Scalar counts, Scalar) { return cast(counts, f32); });
    return map(
        sums, counts, [](Scalar sum, Scalar count) { return sum / maximum(count, 1); }, x_.type());
  }

  const Call& call_;
  Tensor x_;
  const Regions& regions_;
  Expr features_;
  double scale_;
};

int pooling_mode(const Call& call) {
  return call.choice("mode", {"max", "bilinear", "position_sensitive", "deformable"}, "max");
}

void measure_roi_pooling(Call& call) {
  if (pooling_mode(call) == 0) return operator_table().at("MaxRoiPool").measure->lower(call);
  call.give(integer_vector(call.builder, {1}));
}

void roi_pooling(Call& call) {
  const Tensor x = image_input(call, 0);
  const int mode = pooling_mode(call);
  require(mode == 3 || !call.has_input(2), "offsets need the mode \"deformable\"");
  if (mode == 0) return call.give(lower_as("MaxRoiPool", call, call.inputs));
  const Regions regions(call, 1);
  if (mode == 1) return call.give(bilinear_pool(x, regions));
  const PositionSensitivePool pool(call, x, regions);
  call.give(mode == 2 ? pool.over_pixels() : pool.over_samples());
}

void pyramid_roi_align(Call& call) {
  const Regions regions(call, 0);
  const Tensor finest = image_input(call, 1);
  std::vector<Tensor> levels;
  for (size_t number = 1; number < call.inputs.size(); ++number) {
    const Tensor level = image_input(call, number);
    require_same_type(finest, level);
    levels.push_back(
        with_shape(level, {finest.extent(0), finest.extent(1), level.extent(2), level.extent(3)}, "a level"));
  }
  const int64_t samples = positive_from(call, "sampling_ratio", 1);
  const double first_level = call.real("starting_level");
  const auto sample = [&](Point& point) {
    const Pair size = for_both([&](int axis) { return regions.end(point, axis) - regions.start(point, axis); });
    const Scalar wanted =
        round_away_from_zero(apply(Op::log, size[0] * size[1]) / (2 * std::numbers::ln2) + first_level);
    const auto from = [&](Tensor level) {
      const Pair place = for_both([&](int axis) {
        const Scalar step = as_real(point, point.index[2 + axis] * samples + point.index[4 + axis]) + 0.5;
        const Scalar share = step / as_real(point, regions.bins[axis] * samples);
        return (regions.start(point, axis) + size[axis] * share) * last_of(point, level, axis);
      });
      return interpolate(point, level, regions.image(point, level), point.index[1], place);
    };
    Scalar value = from(finest);
    for (size_t number = 1; number < levels.size(); ++number) {
      value = select(wanted >= static_cast<double>(number), from(levels[number]), value);
    }
    return value;
  };
  call.give(
      call.builder.reduce(finest.type(), regions.result(finest.extent(1)), {samples, samples}, Op::maximum, sample));
}

}  // namespace

void add_marquet_regions(OperatorTable& table) {
  table["marquet.RegionYolo"] = {region_yolo};
  table["marquet.ReorgYolo"] = {reorg_yolo};
  table["marquet.RoiPooling"] = {.lower = roi_pooling,
                                 .measure = std::make_shared<Operator>(Operator{measure_roi_pooling})};
  table["marquet.PyramidRoiAlign"] = {pyramid_roi_align};
}

}  // namespace marquet::core::onnx
