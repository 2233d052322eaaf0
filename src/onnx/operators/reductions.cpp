#include "ops/reductions.hpp"

#include "onnx/operators/operators.hpp"
#include "ops/indexing.hpp"
#include "ops/normalization.hpp"

namespace marquet::core::onnx {
namespace {

Tensor reduce_node(const Call& call, Reduction reduction) {
  const Tensor x = call.input(0);
  Integers axes = integers_from(call, "axes", 1).value_or(Integers{});
  if (axes.empty() && call.integer("noop_with_empty_axes", 0) == 0) axes = axis_range(0, x.rank());
  return reduce(x, reduction, axes, call.integer("keepdims", 1) != 0);
}

Tensor arg_extreme(const Call& call, Op extreme) {
  const int64_t axis = call.integer("axis", 0);
  const Tensor positions = position_of_extreme(call.input(0), extreme, axis, call.integer("select_last_index", 0) != 0);
  return call.integer("keepdims", 1) != 0 ? positions : squeeze(positions, {axis});
}

Tensor hardmax(Call& call) {
  Tensor x = call.input(0);
  const int axis = resolve_axis(call.integer("axis", call.opset() < 13 ? 1 : -1), x.rank());
  if (is_empty(x)) return x;
  if (call.opset() < 13) x = merge_axes(x, axis, x.rank());
  const Tensor hot = one_hot(squeeze(position_of_extreme(x, Op::maximum, axis), {axis}), x.extent(axis), axis,
                             filled(call.builder, x.type(), {}, 0), filled(call.builder, x.type(), {}, 1));
  return reshape(hot, call.input(0).shape());
}

Tensor cumulate_node(const Call& call, Op fold) {
  return cumulate(call.input(0), fold, integer_in(call, 1), call.integer("exclusive", 0) != 0,
                  call.integer("reverse", 0) != 0);
}

void top_k_node(Call& call) {
  const Expr count = call.opset() < 10 ? call.integer("k") : size_in(call, 1);
  const auto [values, positions] =
      top_k(call.input(0), count, call.integer("axis", -1), call.integer("largest", 1) != 0);
  call.give(values);
  call.give(positions);
}

Tensor likelihood_loss(const Call& call, Tensor log_chances) {
  require_float(log_chances);
  require_rank_at_least(log_chances, 2, "the input");
  const Tensor labels = call.input(1);
  require_shape(labels, removed(log_chances.shape(), 1), "the labels");
  const Type type = register_type(log_chances.type());
  const Tensor counted = map(
      convert(labels, i64),
      [&](Scalar label) { return !equal(label, label.writer().integer(i64, call.integer("ignore_index", INT64_MIN))); },
      boolean);
  const auto where_counted = [&](Tensor x) { return select(counted, x, filled(call.builder, x.type(), {}, 0)); };
  const Tensor classes = where_counted(labels);
  const Tensor weights = where_counted(call.has_input(2) ? convert(gather(call.input(2), classes, 0), type)
                                                         : filled(call.builder, type, {}, 1));
  const Tensor chosen = squeeze(gather_elements(widen(log_chances), unsqueeze(classes, {1}), 1), {1});
  const Tensor losses = where_counted(chosen * weights * -1);

  enum Mode : uint8_t { none, sum, mean };
  const int mode = call.choice("reduction", {"none", "sum", "mean"}, "mean");
  const auto total = [](Tensor x) { return reduce(x, Reduction::sum, axis_range(0, x.rank()), false); };
  if (mode == none) return convert(losses, call.input(0).type());
  return convert(mode == sum ? total(losses) : total(losses) / total(weights), call.input(0).type());
}

void cross_entropy_loss(Call& call) {
  const Tensor log_chances = normalize(widen(call.input(0)), Normalize::log_softmax, {1});
  call.give(likelihood_loss(call, log_chances));
  call.give(convert(log_chances, call.input(0).type()));
}

}  // namespace

void add_reduction_operators(OperatorTable& table) {
  const std::initializer_list<std::pair<const char*, Reduction>> reductions{
      {"ReduceSum", Reduction::sum},        {"ReduceMean", Reduction::mean},
      {"ReduceProd", Reduction::product},   {"ReduceMin", Reduction::minimum},
      {"ReduceMax", Reduction::maximum},    {"ReduceSumSquare", Reduction::sum_of_squares},
      {"ReduceL1", Reduction::l1},          {"ReduceL2", Reduction::l2},
      {"ReduceLogSum", Reduction::log_sum}, {"ReduceLogSumExp", Reduction::log_sum_exp}};
  for (const auto& [name, reduction] : reductions) {
    table[name].lower = [reduction = reduction](Call& call) { call.give(reduce_node(call, reduction)); };
  }
  add(table, "ArgMax", [](Call& call) { return arg_extreme(call, Op::maximum); });
  add(table, "ArgMin", [](Call& call) { return arg_extreme(call, Op::minimum); });
  add(table, "Hardmax", hardmax);
  add(table, "CumSum", [](Call& call) { return cumulate_node(call, Op::add); });
  add(table, "CumProd", [](Call& call) { return cumulate_node(call, Op::multiply); });
  add(table, "LogCumSumExp", [](Call& call) { return cumulate_log_sum_exp(call.input(0), call.integer("axis", 0)); });
  add(table, "TopK", top_k_node);
  add(table, "NegativeLogLikelihoodLoss", [](Call& call) { return likelihood_loss(call, call.input(0)); });
  add(table, "SoftmaxCrossEntropyLoss", cross_entropy_loss);
}

}  // namespace marquet::core::onnx
