#include "ops/attention.hpp"

#include <cmath>

#include "ops/convert.hpp"
#include "ops/elementwise.hpp"
#include "ops/functions.hpp"
#include "ops/indexing.hpp"
#include "ops/linear.hpp"
#include "ops/normalization.hpp"
#include "ops/views.hpp"

namespace marquet::core {

Tensor split_heads(Tensor x, Expr heads) {
  require_rank(x, 3, "an input with packed heads");
  const Expr width = divide_evenly(x.sizes(), x.extent(2), heads, "the hidden size");
  return transpose(split_axis(x, 2, {heads, width}), {0, 2, 1, 3});
}

Tensor merge_heads(Tensor x) { return merge_axes(transpose(x, {0, 2, 1, 3}), 2, 4); }

Tensor repeat_heads(Tensor x, Expr heads) {
  const Expr run = divide_evenly(x.sizes(), heads, x.extent(1), "the number of heads");
  if (run == 1) return x;
  return view(x, replaced(x.shape(), 1, heads), [&](const Index& index) { return replaced(index, 1, index[1] / run); });
}

Tensor attention_scores(Tensor query, Tensor key, std::optional<double> scale) {
  require_float(query);
  require_rank(query, 4, "the query");
  require_rank(key, 4, "the key");
  const Tensor products = matmul(query, transpose(repeat_heads(key, query.extent(1)), {0, 1, 3, 2}));
  return products * (scale ? *scale : 1 / std::sqrt(query.sizes().fix(query.extent(3))));
}

AttentionSteps attention(Tensor query, Tensor key, Tensor value, const AttentionOptions& options) {
  require_float(value);
  require_rank(value, 4, "the value");
  const Tensor scaled = attention_scores(query, key, options.scale);
  const Expr heads = query.extent(1);
  const double cap = options.softcap;
  const Tensor capped =
      cap == 0 ? scaled : map(scaled, [&](Scalar score) { return apply(Op::tanh, score / cap) * cap; });
  Tensor masked = capped;
  for (const Tensor mask : options.masks) {
    masked = map(masked, broadcast_to(mask, scaled.shape()), [&](Scalar score, Scalar entry) {
      return mask.type() == boolean ? select(entry, score, -HUGE_VAL) : score + cast(entry, score.type());
    });
  }
  std::vector<Tensor> rows{masked};
  if (options.sinks) {
    rows.push_back(
        broadcast_to(along_axis(convert(*options.sinks, masked.type()), 1, 4), replaced(masked.shape(), 3, 1)));
  }
  Tensor weights = slice(normalize(concat(rows, 3), Normalize::softmax, {-1}), 3, 0, masked.extent(3));
  if (!options.masks.empty()) weights = map(weights, [](Scalar weight) { return select(is_nan(weight), 0, weight); });
  const Tensor sums = matmul(convert(weights, value.type()), repeat_heads(value, heads));
  return {scaled, capped, masked, weights, convert(sums, query.type())};
}

Tensor band_mask(Expr queries, Expr keys, Tensor offsets, int64_t left, int64_t right) {
  const Tensor per_batch = reshape(convert(offsets, i64), {product(offsets.shape()), 1, 1, 1});
  return offsets.builder().generate(boolean, {per_batch.extent(0), 1, queries, keys}, [&](Point& point) {
    const Scalar query = point.position(point.index[2]) + point.broadcast(per_batch);
    const auto edge = [&](int64_t distance) {
      return as_position(query + point.integer(i64, distance), offsets.sizes(), keys);
    };
    const Scalar key = cast(point.position(point.index[3]), position_type(offsets.sizes(), keys));
    constexpr int64_t far = INT64_MAX / 2;
    Scalar visible = point.integer(boolean, 1);
    if (left >= 0) visible = visible & (key >= edge(-std::min(left, far)));
    if (right >= 0) visible = visible & (key <= edge(std::min(right, far)));
    return visible;
  });
}

Tensor length_mask(Expr keys, Tensor lengths) {
  const Tensor per_batch = reshape(convert(lengths, i64), {product(lengths.shape()), 1, 1, 1});
  return lengths.builder().generate(boolean, {per_batch.extent(0), 1, 1, keys}, [&](Point& point) {
    return point.position(point.index[3]) < point.broadcast(per_batch);
  });
}

Tensor rotate_pairs(Tensor x, Tensor cosines, Tensor sines, bool interleaved) {
  require_float(x);
  require_rank(x, 4, "the input");
  require_rank(cosines, 3, "the cosines");
  const Expr pairs = cosines.extent(2), width = x.extent(3);
  require(x.sizes().less(0, pairs) && !x.sizes().less(width, pairs * 2), "heads of width {} cannot have {} pairs",
          width, pairs);
  const Shape table{x.extent(0), x.extent(2), pairs};
  cosines = broadcast_to(convert(cosines, x.type()), table);
  sines = broadcast_to(convert(sines, x.type()), table);

  // Which member of its pair an element is gets an axis of its own, which keeps the indices free of divisions.
  const int member = interleaved ? 4 : 3, pair = interleaved ? 3 : 4;
  const Tensor paired = split_axis(slice(x, 3, 0, pairs * 2), 3, interleaved ? Shape{pairs, 2} : Shape{2, pairs});
  const Tensor rotated = x.builder().generate(x.type(), paired.shape(), [&](Point& point) {
    const Index angle{point.index[0], point.index[2], point.index[pair]};
    const Scalar turned =
        point.at(paired, replaced(point.index, member, 1 - point.index[member])) * point.at(sines, angle);
    const Scalar is_first = point.inside({{point.index[member], 1}});
    return point.at(paired, point.index) * point.at(cosines, angle) + select(is_first, -turned, turned);
  });
  return concat({merge_axes(rotated, 3, 5), slice(x, 3, pairs * 2, width - pairs * 2)}, 3);
}

}  // namespace marquet::core
