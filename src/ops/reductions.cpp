#include "ops/reductions.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/convert.hpp"
#include "ops/elementwise.hpp"
#include "ops/functions.hpp"
#include "ops/views.hpp"

namespace marquet::core {
namespace {

// Folds `term`, which is given an index in x, over some axes. They stay, with extent 1.
Tensor fold_axes(Tensor x, const std::vector<int>& axes, Type type, Op fold,
                 const std::function<Scalar(Point&, const Index&)>& term) {
  Shape shape = x.shape(), window;
  for (const int axis : axes) window.push_back(std::exchange(shape[axis], 1));
  if (axes.empty()) return x.builder().generate(type, shape, [&](Point& point) { return term(point, point.index); });
  return x.builder().reduce(type, shape, window, fold, [&](Point& point) {
    Index index = part_of(point.index, 0, shape.size());
    for (size_t entry = 0; entry < axes.size(); ++entry) index[axes[entry]] = point.index[shape.size() + entry];
    return term(point, index);
  });
}

Tensor fold_axes(Tensor x, const std::vector<int>& axes, Op fold) {
  return fold_axes(x, axes, x.type(), fold, [&](Point& point, const Index& index) { return point.at(x, index); });
}

Tensor reduce_wide(Tensor x, Reduction reduction, const std::vector<int>& axes) {
  const auto sum = [&](Tensor terms) { return fold_axes(terms, axes, Op::add); };
  const auto of = [](Op op, Tensor values) { return map(values, [&](Scalar value) { return apply(op, value); }); };
  const auto real = [&] { return is_float(x.type()) ? x : convert(x, f64); };
  switch (reduction) {
    case Reduction::sum:
      return sum(x);
    case Reduction::mean:
      return map(sum(x), [&](Scalar total) {
        Expr count = 1;
        for (const int axis : axes) count = count * x.extent(axis);
        return total / cast(total.writer().position(count), total.type());
      });
    case Reduction::product:
      return fold_axes(x, axes, Op::multiply);
    case Reduction::minimum:
      return fold_axes(x, axes, x.type() == boolean ? Op::bit_and : Op::minimum);
    case Reduction::maximum:
      return fold_axes(x, axes, x.type() == boolean ? Op::bit_or : Op::maximum);
    case Reduction::sum_of_squares:
      return sum(map(x, square));
    case Reduction::l1:
      return sum(of(Op::abs, x));
    case Reduction::l2:
      return of(Op::sqrt, sum(map(real(), square)));
    case Reduction::log_sum:
      return of(Op::log, sum(real()));
    case Reduction::log_sum_exp:
      break;
  }
  const Tensor values = real();
  const Tensor shift =
      map(fold_axes(values, axes, Op::maximum), [](Scalar top) { return select(is_finite(top), top, 0); });
  return of(Op::log, sum(of(Op::exp, values - shift))) + shift;
}

}  // namespace

Tensor reduce(Tensor x, Reduction reduction, const Integers& axes, bool keep_axes) {
  const bool compares = reduction == Reduction::minimum || reduction == Reduction::maximum;
  if (!compares || x.type() != boolean) require_number(x);
  std::vector<int> positions = resolve_axes(axes, x.rank());
  std::ranges::sort(positions);
  const Tensor wide = is_integer(x.type()) && size_of(x.type()) < 4 && !compares ? convert(x, i32) : widen(x);
  const Tensor result = convert(reduce_wide(wide, reduction, positions), x.type());
  return keep_axes ? result : squeeze(result, axes);
}

Tensor p_norm(Tensor x, double p, const std::function<Tensor(Tensor)>& sum) {
  require_float(x);
  require(p > 0, "p must be positive, but is {}", p);
  const Tensor sizes = map(widen(x), [](Scalar element) { return apply(Op::abs, element); });
  const auto to_the = [&](Tensor base, double exponent) {
    return power(base, filled(x.builder(), base.type(), {}, exponent));
  };
  return convert(to_the(sum(to_the(sizes, p)), 1 / p), x.type());
}

Tensor position_of_extreme(Tensor x, Op extreme, int64_t axis, bool last) {
  require_number(x);
  const int position = resolve_axis(axis, x.rank());
  require(x.sizes().less(0, x.extent(position)), "axis {} of shape {} has no elements", axis, example_shape(x));
  const Tensor best = fold_axes(x, {position}, extreme);
  // Floats count exactly this far, and are what folds are fastest in.
  const Type type = x.sizes().less(x.extent(position), 1 << 24) ? f32 : i64;
  const auto candidate = [&](Point& point, const Index& index) {
    const Scalar element = point.at(x, index);
    const Scalar wins = equal(element, point.at(best, replaced(index, position, 0))) | is_nan(element);
    return select(wins, cast(point.position(index[position]), type),
                  cast(point.position(last ? 0 : x.extent(position) - 1), type));
  };
  return convert(fold_axes(x, {position}, type, last ? Op::maximum : Op::minimum, candidate), i64);
}

Tensor cumulate(Tensor x, Op fold, int64_t axis, bool exclusive, bool backwards) {
  require_number(x);
  if (backwards) return reverse(cumulate(reverse(x, axis), fold, axis, exclusive), axis);
  return with_axes_last(x, {axis}, [&](Tensor rows) {
    if (exclusive) {
      const Shape none(x.rank(), 0);
      rows = pad(rows, replaced(none, x.rank() - 1, 1), replaced(none, x.rank() - 1, -1), Border::constant,
                 filled(x.builder(), x.type(), {}, fold == Op::multiply ? 1 : 0));
    }
    return x.builder().scan(rows, fold);
  });
}

Tensor cumulate_log_sum_exp(Tensor x, int64_t axis) {
  require_float(x);
  const int position = resolve_axis(axis, x.rank());
  // No one shift suits every prefix, so each step doubles the run of elements that a position has taken in.
  Tensor runs = widen(x);
  const Tensor nothing = filled(x.builder(), runs.type(), {}, -HUGE_VAL);
  const Shape none(x.rank(), 0);
  for (int64_t run = 1; x.sizes().less(run, x.extent(position)); run *= 2) {
    const Tensor earlier =
        pad(runs, replaced(none, position, run), replaced(none, position, -run), Border::constant, nothing);
    runs = map(runs, earlier, log_add_exp);
  }
  return convert(runs, x.type());
}

std::pair<Tensor, Tensor> top_k(Tensor x, Expr count, int64_t axis, bool largest) {
  require_number(x);
  const Tensor rows = move_axis(x, axis, -1);
  require(!x.sizes().less(count, 0) && !x.sizes().less(rows.extent(-1), count),
          "k is {}, but must be from 0 to the extent of axis {} of shape {}", x.sizes().example(count), axis,
          example_shape(x));
  const auto [values, positions] = x.builder().sort(rows, largest, count);
  return {move_axis(values, -1, axis), move_axis(positions, -1, axis)};
}

}  // namespace marquet::core
