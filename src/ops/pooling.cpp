#include "ops/pooling.hpp"

#include "ops/convert.hpp"
#include "ops/elementwise.hpp"
#include "ops/functions.hpp"
#include "ops/indexing.hpp"
#include "ops/reductions.hpp"
#include "ops/views.hpp"

namespace marquet::core {
namespace {

// What one tap of a window reads: the index in x, and when that lies in x rather than its padding.
struct Reading {
  Index index;
  Guards guards;
};

bool overhangs(const Window& window, int axis) {
  return window.ceil_mode || window.before[axis] != 0 || window.after[axis] != 0;
}

Tensor pool(Tensor x, const Window& window, Type type, Op fold,
            const std::function<Scalar(Point&, const Reading&)>& term) {
  const int rank = x.rank();
  const Shape shape = joined(part_of(x.shape(), 0, 2), window_positions(window, x));
  return x.builder().reduce(type, shape, to_shape(window.kernel), fold, [&](Point& point) {
    const Index tap = part_of(point.index, rank, point.index.size());
    Reading reading{joined(part_of(point.index, 0, 2), window_source(window, part_of(point.index, 2, rank), tap)), {}};
    for (int axis = 2; axis < rank; ++axis) {
      if (overhangs(window, axis - 2)) reading.guards.push_back({reading.index[axis], x.extent(axis)});
    }
    return term(point, reading);
  });
}

// A large window is folded along one axis after another, which takes far fewer steps.
Tensor by_axes(Tensor x, const Window& window, const std::function<Tensor(Tensor, const Window&)>& fold) {
  constexpr int64_t most_taps = 32;
  if (element_count(window.kernel) <= most_taps || product(window_positions(window, x)) == 1) return fold(x, window);
  for (size_t axis = 0; axis < window.kernel.size(); ++axis) {
    Window line = completed({.kernel = Integers(window.kernel.size(), 1), .ceil_mode = window.ceil_mode}, x);
    line.kernel[axis] = window.kernel[axis];
    line.strides[axis] = window.strides[axis];
    line.dilations[axis] = window.dilations[axis];
    line.before[axis] = window.before[axis];
    line.after[axis] = window.after[axis];
    x = fold(x, line);
  }
  return x;
}

Tensor sum_pool(Tensor whole, const Window& whole_window) {
  return by_axes(whole, whole_window, [](Tensor x, const Window& window) {
    return pool(x, window, register_type(x.type()), Op::add,
                [&](Point& point, const Reading& reading) { return point.at(x, reading.index, reading.guards); });
  });
}

// How many taps of the window at this position lie in [low, high).
Expr taps_between(const Window& window, int axis, Expr position, Expr low, Expr high) {
  const Expr start = position * window.strides[axis] - window.before[axis];
  return min(ceil_div(high - start, window.dilations[axis]), window.kernel[axis]) -
         max(ceil_div(low - start, window.dilations[axis]), 0);
}

}  // namespace

Tensor max_pool(Tensor x, Window window) {
  require_number(x);
  return by_axes(x, completed(std::move(window), x), [](Tensor part, const Window& taps) {
    return pool(part, taps, part.type(), Op::maximum, [&](Point& point, const Reading& reading) {
      const Scalar element = point.at(part, reading.index, reading.guards);
      return select(point.inside(reading.guards), element, lowest(point, part.type()));
    });
  });
}

Tensor max_pool_positions(Tensor x, Window window, bool column_major) {
  window = completed(window, x);
  const Tensor maxima = max_pool(x, window);
  const Tensor positions = pool(x, window, i64, Op::minimum, [&](Point& point, const Reading& reading) {
    const Scalar element = point.at(x, reading.index, reading.guards);
    const Scalar wins = equal(element, point.at(maxima, part_of(point.index, 0, x.rank()))) | is_nan(element);
    return select(point.inside(reading.guards) & wins, point.position(flatten(reading.index, x.shape())),
                  highest(point, i64));
  });
  if (!column_major) return positions;
  return map(positions, [&](Scalar position) {
    Scalar transposed = constant_like(position, 0);
    for (int axis = x.rank() - 1; axis >= 2; --axis) {
      const Scalar extent = position.writer().position(x.extent(axis));
      transposed = transposed * extent + apply(Op::remainder, position, extent);
      position = position / extent;
    }
    return position * position.writer().position(product(spatial_shape(x))) + transposed;
  });
}

Tensor average_pool(Tensor x, Window window, bool count_padding) {
  require_float(x);
  window = completed(window, x);
  const Tensor sums = sum_pool(x, window);
  const Tensor divisors = x.builder().generate(sums.type(), spatial_shape(sums), [&](Point& point) {
    Expr count = 1;
    for (int axis = 0; axis + 2 < x.rank(); ++axis) {
      const Expr low = count_padding ? -window.before[axis] : 0;
      const Expr high = x.extent(axis + 2) + (count_padding ? window.after[axis] : 0);
      const bool varies = count_padding ? window.ceil_mode : overhangs(window, axis);
      count = count * (varies ? taps_between(window, axis, point.index[axis], low, high) : window.kernel[axis]);
    }
    return point.position(count);
  });
  return convert(sums / divisors, x.type());
}

Tensor norm_pool(Tensor x, Window window, double p) {
  window = completed(window, x);
  return p_norm(x, p, [&](Tensor powers) { return sum_pool(powers, window); });
}

Tensor max_unpool(Tensor x, Tensor positions, const Shape& shape) {
  require_shape(positions, x.shape(), "the indices");
  const Tensor zeros = filled(x.builder(), x.type(), {product(shape)}, 0);
  return reshape(scatter_elements(zeros, merge_axes(positions, 0, x.rank()), merge_axes(x, 0, x.rank()), 0), shape);
}

Tensor columns_to_image(Tensor columns, const Shape& image, Window window) {
  require_rank(columns, 3, "the columns");
  const Shape kernel = to_shape(window.kernel);
  const Expr channels = divide_evenly(columns.sizes(), columns.extent(1), product(kernel), "the columns' length");
  const Shape shape = joined({columns.extent(0), channels}, image);
  const Tensor blank = filled(columns.builder(), columns.type(), shape, 0);
  window = completed(window, blank);
  const Shape positions = window_positions(window, blank);
  require_shape(columns, replaced(columns.shape(), 2, product(positions)), "the columns");
  return columns.builder().reduce(columns.type(), shape, kernel, Op::add, [&](Point& point) {
    const Index tap = part_of(point.index, shape.size(), point.index.size());
    Index position;
    Guards guards;
    for (size_t axis = 0; axis < image.size(); ++axis) {
      const Expr start = point.index[axis + 2] + window.before[axis] - tap[axis] * window.dilations[axis];
      position.push_back(start / window.strides[axis]);
      guards.push_back({position[axis], positions[axis]});
      guards.push_back({start % window.strides[axis], 1});
    }
    const Expr row = point.index[1] * product(kernel) + flatten(tap, kernel);
    return point.at(columns, {point.index[0], row, flatten(position, positions)}, guards);
  });
}

}  // namespace marquet::core
