// Operators that make a tensor from its description: constants, ranges and random numbers.
#include <bit>

#include "onnx/operators/operators.hpp"
#include "ops/normalization.hpp"
#include "ops/random.hpp"
#include "ops/reductions.hpp"

namespace marquet::core::onnx {
namespace {

Array constant_value(const Call& call) {
  if (call.has("value_int")) return Array::of_integers(i64, {}, Integers{call.integer("value_int")});
  if (call.has("value_float")) return Array::of_reals(f32, {}, std::vector{call.real("value_float")});
  if (call.has("value_ints")) {
    const Integers values = call.integers("value_ints");
    return Array::of_integers(i64, {std::ssize(values)}, values);
  }
  if (call.has("value_floats")) {
    const std::vector<double> values = call.reals("value_floats");
    return Array::of_reals(f32, {std::ssize(values)}, values);
  }
  require(!call.has("value_string") && !call.has("value_strings"), "strings are not supported; only numbers are");
  return call.array(call.has("sparse_value") ? "sparse_value" : "value");
}

Tensor constant_of_shape(Call& call) {
  const Shape shape = checked_shape(call, sizes_in(call, 0));
  if (!call.has("value")) return filled(call.builder, f32, shape, 0);
  return broadcast_to(reshape(call.builder.constant(call.array("value")), {}), shape);
}

Tensor integer_range(const Call& call) {
  const Expr start = size_in(call, 0), limit = size_in(call, 1);
  const int64_t step = integer_in(call, 2);
  require(step != 0 && step != INT64_MIN, "the step cannot be {}", step);
  const Expr distance = step > 0 ? limit - start : start - limit;
  const Expr count = call.builder.sizes().less(0, distance) ? ceil_div(distance, std::abs(step)) : 0;
  return call.builder.generate(call.input(0).type(), {count},
                               [&](Point& point) { return point.position(start + point.index[0] * step); });
}

Tensor range(Call& call) {
  const Tensor start = scalar_in(call, 0), limit = scalar_in(call, 1), step = scalar_in(call, 2);
  require_number(start);
  require_same_type(start, step);
  if (is_integer(start.type())) return integer_range(call);
  const Tensor count = map(
      widen(limit) - widen(start), step,
      [](Scalar distance, Scalar each) {
        return select(equal(each, 0), 0, maximum(apply(Op::ceil, distance / each), 0));
      },
      i64);
  return call.builder.generate(start.type(), call.builder.known_integers(count), [&](Point& point) {
    return point.at(start, {}) + cast(point.position(point.index[0]), register_type(start.type())) * point.at(step, {});
  });
}

Tensor eye_like(Call& call) {
  const Tensor x = call.input(0);
  require_rank(x, 2, "the input");
  const Tensor diagonal = call.builder.generate(boolean, x.shape(), [&](Point& point) {
    return equal(point.position(point.index[1] - point.index[0]), point.integer(i64, call.integer("k", 0)));
  });
  return convert(diagonal, type_from(call, "dtype", x.type()));
}

// Without a seed, the node's place in the graph tells it from the other random nodes.
uint64_t seed_of(const Call& call) {
  return call.has("seed") ? std::bit_cast<uint64_t>(call.real("seed")) : call.builder.graph().values.size();
}

Tensor uniform(const Call& call, const Shape& shape, Type type) {
  const double low = call.real("low", 0), high = call.real("high", 1);
  return map(
      random_uniform(call.builder, shape, seed_of(call)), [&](Scalar x) { return x * (high - low) + low; },
      type_from(call, "dtype", type));
}

Tensor normal(const Call& call, const Shape& shape, Type type) {
  const double mean = call.real("mean", 0), scale = call.real("scale", 1);
  return map(
      random_normal(call.builder, shape, seed_of(call)), [&](Scalar x) { return x * scale + mean; },
      type_from(call, "dtype", type));
}

Tensor draws_below(const Call& call, const Shape& shape, Tensor chance) {
  return apply(Op::less, random_uniform(call.builder, shape, seed_of(call)), convert(chance, f32));
}

Tensor multinomial(Call& call) {
  const Tensor logits = call.input(0);
  require_rank(logits, 2, "the input");
  const Tensor bounds = cumulate(normalize(widen(logits), Normalize::softmax, {1}), Op::add, 1);
  // A draw falls in the class after all those whose running total it reaches.
  const Tensor totals = slice(bounds, 1, logits.extent(1) - 1, 1);
  const Shape shape = checked_shape(call, {logits.extent(0), call.integer("sample_size", 1), 1});
  const Tensor below = draws_below(call, shape, unsqueeze(bounds / totals, {1}));
  const Tensor passed = map(
      below, [](Scalar is_below) { return !is_below; }, type_from(call, "dtype", i32));
  return reduce(passed, Reduction::sum, {2}, false);
}

void dropout(Call& call) {
  const Tensor x = call.input(0);
  if (!call.has_input(2) || integer_in(call, 2) == 0) {
    call.give(x);
    if (call.wants_output(1)) call.give(filled(call.builder, call.opset() < 10 ? x.type() : boolean, x.shape(), 1));
    return;
  }
  require_float(x);
  const Tensor ratio = call.has_input(1) ? scalar_in(call, 1) : filled(call.builder, f32, {}, 0.5);
  const Tensor chance = map(convert(ratio, register_type(x.type())), [](Scalar dropped) { return 1 - dropped; });
  const Tensor kept = draws_below(call, x.shape(), chance);
  call.give(convert(widen(x) * convert(kept, chance.type()) / chance, x.type()));
  call.give(kept);
}

}  // namespace

void add_generator_operators(OperatorTable& table) {
  add(table, "Constant", [](Call& call) { return call.builder.constant(constant_value(call)); });
  add(table, "ConstantOfShape", constant_of_shape);
  add(table, "Range", range);
  add(table, "EyeLike", eye_like);
  add(table, "RandomUniform",
      [](Call& call) { return uniform(call, checked_shape(call, to_shape(call.integers("shape"))), f32); });
  add(table, "RandomNormal",
      [](Call& call) { return normal(call, checked_shape(call, to_shape(call.integers("shape"))), f32); });
  add(table, "RandomUniformLike",
      [](Call& call) { return uniform(call, call.input(0).shape(), call.input(0).type()); });
  add(table, "RandomNormalLike", [](Call& call) { return normal(call, call.input(0).shape(), call.input(0).type()); });
  add(table, "Bernoulli", [](Call& call) {
    const Tensor chance = call.input(0);
    return convert(draws_below(call, chance.shape(), chance), type_from(call, "dtype", chance.type()));
  });
  add(table, "Multinomial", multinomial);
  add(table, "Dropout", dropout);
}

}  // namespace marquet::core::onnx
