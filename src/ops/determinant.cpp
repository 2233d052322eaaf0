#include "ops/convert.hpp"
#include "ops/elementwise.hpp"
#include "ops/indexing.hpp"
#include "ops/linear.hpp"
#include "ops/recurrent.hpp"
#include "ops/reductions.hpp"
#include "ops/views.hpp"

namespace marquet::core {

// Gaussian elimination with partial pivoting. Each step leaves a matrix that is one row and one column smaller.
Tensor determinant(Tensor x) {
  require_float(x);
  require_rank_at_least(x, 2, "the input");
  require_shape(x, replaced(x.shape(), x.rank() - 1, x.extent(-2)), "square matrices");
  const int64_t order = x.sizes().fix(x.extent(-1));
  require(order <= most_unrolled_steps, "a matrix can have {} rows, but has {}", most_unrolled_steps, order);
  GraphBuilder& builder = x.builder();
  Tensor rest = merge_axes(widen(x), 0, x.rank() - 2);
  const Expr batch = rest.extent(0);
  Tensor result = filled(builder, rest.type(), {batch, 1}, 1);
  for (int64_t size = order; size > 0; --size) {
    const Tensor column = pick(rest, 2, 0);
    const Tensor best =
        position_of_extreme(map(column, [](Scalar entry) { return apply(Op::abs, entry); }), Op::maximum, 1);
    const Tensor pivot = gather_elements(column, best, 1);
    // Swapping the best row with the first changes the sign.
    result = result * map(pivot, best, [](Scalar entry, Scalar row) { return select(equal(row, 0), entry, -entry); });
    rest = builder.generate(rest.type(), {batch, size - 1, size - 1}, [&](Point& point) {
      const Scalar chosen = point.at(best, {point.index[0], 0}), here = point.position(point.index[1] + 1);
      const Expr top = point.bound(chosen, size), row = point.bound(select(equal(here, chosen), 0, here), size);
      const auto entry = [&](Expr down, Expr across) { return point.at(rest, {point.index[0], down, across}); };
      const Scalar factor = select(equal(entry(top, 0), 0), 0, entry(row, 0) / entry(top, 0));
      return entry(row, point.index[2] + 1) - factor * entry(top, point.index[2] + 1);
    });
  }
  return reshape(convert(result, x.type()), part_of(x.shape(), 0, x.rank() - 2));
}

}  // namespace marquet::core
