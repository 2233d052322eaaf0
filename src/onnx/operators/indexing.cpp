#include "ops/indexing.hpp"

#include "onnx/operators/operators.hpp"
#include "ops/functions.hpp"

namespace marquet::core::onnx {
namespace {

using Scatter = std::function<Tensor(Tensor x, Tensor updates, std::optional<Op> combine)>;

Tensor scatter_mean(Tensor x, Tensor updates, const Scatter& scatter) {
  require_number(x);
  require_same_type(x, updates);
  const Type wide = is_integer(x.type()) && x.type() != u64 ? i64 : register_type(x.type());
  const auto ones = [&](Tensor like) { return filled(x.builder(), wide, like.shape(), 1); };
  return map(
      scatter(convert(x, wide), convert(updates, wide), Op::add), scatter(ones(x), ones(updates), Op::add),
      [&](Scalar sum, Scalar count) { return (is_float(wide) ? sum : sum - floor_modulo(sum, count)) / count; },
      x.type());
}

Tensor scatter_node(const Call& call, const Scatter& scatter) {
  constexpr std::array<std::optional<Op>, 5> combines{std::nullopt, Op::add, Op::multiply, Op::maximum, Op::minimum};
  const size_t reduction = call.choice("reduction", {"none", "add", "mul", "max", "min", "mean"}, "none");
  if (reduction == combines.size()) return scatter_mean(call.input(0), call.input(2), scatter);
  return scatter(call.input(0), call.input(2), combines[reduction]);
}

Tensor scatter_elements_node(Call& call) {
  return scatter_node(call, [&](Tensor x, Tensor updates, std::optional<Op> combine) {
    return scatter_elements(x, call.input(1), updates, call.integer("axis", 0), combine);
  });
}

Tensor scatter_nd_node(Call& call) {
  return scatter_node(call, [&](Tensor x, Tensor updates, std::optional<Op> combine) {
    return scatter_nd(x, call.input(1), updates, combine);
  });
}

Tensor tensor_scatter(Call& call) {
  const Tensor cache = call.input(0);
  require_rank_at_least(cache, 2, "the cache");
  const Tensor starts = call.has_input(2) ? call.input(2) : filled(call.builder, i64, {cache.extent(0)}, 0);
  return overwrite(cache, call.input(1), starts, call.integer("axis", -2),
                   call.choice("mode", {"linear", "circular"}, "linear") == 1);
}

Tensor one_hot_node(Call& call) {
  const std::vector<Tensor> values = split(reshape(call.input(2), {2}), 0, {1, 1});
  return one_hot(call.input(0), size_in(call, 1), call.integer("axis", -1), values[0], values[1]);
}

Tensor trilu(Call& call) {
  const Tensor x = call.input(0);
  require_rank_at_least(x, 2, "the input");
  const Tensor diagonal = call.has_input(1) ? convert(scalar_in(call, 1), i64) : filled(call.builder, i64, {}, 0);
  return call.builder.generate(x.type(), x.shape(), [&](Point& point) {
    const Scalar offset = minimum(point.at(diagonal, {}), point.position(x.extent(-1)));
    const Scalar edge = as_position(point.position(point.index[x.rank() - 2]) + offset, x.sizes(), x.extent(-1));
    const Scalar here = cast(point.position(point.index.back()), edge.type());
    return select(call.integer("upper", 1) != 0 ? here >= edge : here <= edge, point.at(x, point.index), 0);
  });
}

}  // namespace

void add_indexing_operators(OperatorTable& table) {
  add(table, "Gather", [](Call& call) { return gather(call.input(0), call.input(1), call.integer("axis", 0)); });
  add(table, "GatherElements",
      [](Call& call) { return gather_elements(call.input(0), call.input(1), call.integer("axis", 0)); });
  add(table, "GatherND",
      [](Call& call) { return gather_nd(call.input(0), call.input(1), call.integer("batch_dims", 0)); });
  add(table, "Scatter", scatter_elements_node);
  add(table, "ScatterElements", scatter_elements_node);
  add(table, "ScatterND", scatter_nd_node);
  add(table, "TensorScatter", tensor_scatter);
  add(table, "OneHot", one_hot_node);
  add(table, "Trilu", trilu);
  add(table, "ReverseSequence", [](Call& call) {
    return reverse_sequences(call.input(0), call.input(1), call.integer("batch_axis", 1), call.integer("time_axis", 0));
  });
}

}  // namespace marquet::core::onnx
