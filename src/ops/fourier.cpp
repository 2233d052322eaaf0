#include "ops/fourier.hpp"

#include <cmath>
#include <numbers>

#include "ops/convert.hpp"
#include "ops/elementwise.hpp"
#include "ops/linear.hpp"
#include "ops/views.hpp"

namespace marquet::core {
namespace {

// Up to this length, one matrix product is faster than splitting.
constexpr int64_t longest_direct = 256;

// Multiplication by the (row * column)th root of unity, as real matrices: [rows, parts, columns, 2].
Tensor rotations(Tensor x, int64_t rows, int64_t columns, int64_t length, bool inverse) {
  return x.builder().generate(x.type(), {rows, x.extent(-1), columns, 2}, [&](Point& point) {
    // A quarter turn less makes the cosine a sine, and a quarter turn more its negative.
    const Expr turns =
        point.index[0] * point.index[2] * (inverse ? 4 : -4) + (point.index[1] - point.index[3]) * length;
    const Scalar quarters = cast(point.position(turns % (4 * length)), f64) / static_cast<double>(length);
    // Written as a sine of at most a quarter turn, whose zeros are exact.
    return apply(Op::sin, (apply(Op::abs, quarters - 2) - 1) * (std::numbers::pi / 2));
  });
}

int64_t factor_near_root(int64_t length) {
  auto factor = static_cast<int64_t>(std::sqrt(length));
  while (length % factor != 0) --factor;
  return factor;
}

}  // namespace

Tensor fourier_transform(Tensor x, bool inverse) {
  require_float(x);
  x = widen(x);
  const int rank = x.rank();
  const int64_t length = x.sizes().fix(x.extent(-2));
  require(length > 0, "a transform needs at least one element");
  const int64_t outer = length <= longest_direct ? 1 : factor_near_root(length), inner = length / outer;
  if (outer == 1) {
    const Tensor matrix = reshape(rotations(x, length, length, length, inverse), {x.extent(-1) * length, length * 2});
    return split_axis(matmul(merge_axes(x, rank - 2, rank), matrix), -1, {length, 2});
  }
  // Cooley and Tukey: transform the columns of an outer by inner matrix, rotate, and transform its rows.
  const Tensor columns = fourier_transform(move_axis(split_axis(x, -2, {outer, inner}), -3, -2), inverse);
  const Tensor twiddles = rotations(columns, inner, outer, length, inverse);
  const Tensor rotated = x.builder().generate(x.type(), columns.shape(), [&](Point& point) {
    const auto term = [&](int part) {
      return point.at(columns, replaced(point.index, rank, part)) *
             point.at(twiddles, {point.index[rank - 2], part, point.index[rank - 1], point.index[rank]});
    };
    return term(0) + term(1);
  });
  const Tensor rows = fourier_transform(move_axis(rotated, -3, -2), inverse);
  return merge_axes(move_axis(rows, -3, -2), rank - 2, rank);
}

}  // namespace marquet::core
