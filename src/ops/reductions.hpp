#pragma once

#include "ops/builder.hpp"

namespace marquet::core {

enum class Reduction : uint8_t {
  sum,
  mean,
  product,
  minimum,
  maximum,
  sum_of_squares,
  l1,
  l2,
  log_sum,
  log_sum_exp,
};
// Over exactly these axes, so over nothing if there are none. With `keep_axes` they stay, with extent 1.
Tensor reduce(Tensor x, Reduction reduction, const Integers& axes, bool keep_axes);
// The p-th root of what `sum` makes of the p-th powers of the magnitudes.
Tensor p_norm(Tensor x, double p, const std::function<Tensor(Tensor)>& sum);

// The i64 position of the first or last extreme along an axis, which stays with extent 1. NaN beats any number.
// `extreme` is Op::minimum or Op::maximum.
Tensor position_of_extreme(Tensor x, Op extreme, int64_t axis, bool last = false);
// Running sum or product. If exclusive, an element does not count towards its own result.
Tensor cumulate(Tensor x, Op fold, int64_t axis, bool exclusive = false, bool backwards = false);
Tensor cumulate_log_sum_exp(Tensor x, int64_t axis);
// The values in order and their i64 positions. Of equal values, the earlier comes first.
std::pair<Tensor, Tensor> top_k(Tensor x, Expr count, int64_t axis, bool largest);

}  // namespace marquet::core
