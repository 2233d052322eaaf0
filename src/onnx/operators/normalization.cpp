#include "ops/normalization.hpp"

#include "onnx/operators/operators.hpp"
#include "ops/indexing.hpp"
#include "ops/reductions.hpp"

namespace marquet::core::onnx {
namespace {

double epsilon_of(const Call& call, double otherwise = 1e-5) { return call.real("epsilon", otherwise); }

Tensor softmax(const Call& call, Normalize::Kind kind) {
  const Tensor x = call.input(0);
  const int axis = resolve_axis(call.integer("axis", call.opset() < 13 ? 1 : -1), x.rank());
  return normalize(x, kind, axis_range(axis, call.opset() < 13 ? x.rank() : axis + 1));
}

// The statistics that a layer norm may also give, of which an RMS norm has no mean.
std::pair<Tensor, Tensor> mean_and_inverse_deviation(Tensor x, Normalize::Kind kind, int64_t first_axis,
                                                     double epsilon) {
  const Integers axes = axis_range(resolve_axis(first_axis, x.rank()), x.rank());
  auto [mean, variance] = moments(x, axes);
  if (kind == Normalize::root_mean_square) variance = variance + mean * mean;
  return {mean, map(variance, [&](Scalar spread) { return 1 / apply(Op::sqrt, spread + epsilon); })};
}

void layer_norm_node(Call& call, Normalize::Kind kind) {
  const Tensor x = call.input(0), gain = call.input(1);
  const int64_t axis = call.integer("axis", -1);
  const Tensor normalized = layer_norm(widen(x), kind, axis, epsilon_of(call), {gain, call.optional_input(2)});
  call.give(convert(normalized, kind == Normalize::standardize ? x.type() : gain.type()));
  if (!call.wants_output(1) && !call.wants_output(2)) return;
  const auto [mean, inverse_deviation] = mean_and_inverse_deviation(x, kind, axis, epsilon_of(call));
  if (kind == Normalize::standardize) call.give(convert(mean, type_from(call, "stash_type", f32)));
  call.give(convert(inverse_deviation, type_from(call, "stash_type", f32)));
}

void skip_layer_norm(Call& call, Normalize::Kind kind) {
  const bool centres = kind == Normalize::standardize;
  Tensor sum = call.input(0) + call.input(1);
  if (const std::optional<Tensor> bias = call.optional_input(centres ? 4 : 3)) sum = sum + *bias;
  const double epsilon = epsilon_of(call, 1e-12);
  call.give(layer_norm(sum, kind, -1, epsilon, {call.input(2), centres ? call.optional_input(3) : std::nullopt}));
  if (call.wants_output(1) || call.wants_output(2)) {
    const auto [mean, inverse_deviation] = mean_and_inverse_deviation(sum, kind, -1, epsilon);
    call.give(mean);
    call.give(inverse_deviation);
  }
  call.outputs.resize(3);
  call.give(sum);
}

void embed_layer_norm(Call& call) {
  const Tensor words = call.input(0);
  require_rank(words, 2, "the input ids");
  const Tensor places =
      call.has_input(8) ? gather(call.input(3), call.input(8), 0) : slice(call.input(3), 0, 0, words.extent(1));
  Tensor sum = gather(call.input(2), words, 0) + places;
  if (call.has_input(1)) sum = sum + gather(call.input(4), call.input(1), 0);
  call.give(layer_norm(sum, Normalize::standardize, -1, epsilon_of(call, 1e-12), {call.input(5), call.input(6)}));
  call.give(call.has_input(7) ? reduce(call.input(7), Reduction::sum, {1}, false)
                              : filled(call.builder, i32, {words.extent(0)}, 0));
  call.give(sum);
}

void batch_norm_in_training(Call& call) {
  const Tensor x = call.input(0);
  Integers axes = axis_range(0, x.rank());
  std::erase(axes, 1);
  const auto [mean, variance] = moments(x, axes);
  const std::array statistics{squeeze(mean, axes), squeeze(variance, axes)};
  call.give(batch_norm(x, statistics[0], statistics[1], epsilon_of(call), {call.input(1), call.input(2)}));
  const double momentum = call.real("momentum", 0.9);
  for (size_t number = 0; number < statistics.size(); ++number) {
    const Tensor running = call.input(number + 3);
    call.give(convert(convert(running, mean.type()) * momentum + statistics[number] * (1 - momentum), running.type()));
  }
  for (const Tensor statistic : statistics) call.give(convert(statistic, x.type()));
}

void batch_norm_node(Call& call) {
  if (call.opset() < 14 ? call.wants_output(1) : call.integer("training_mode", 0) != 0)
    return batch_norm_in_training(call);
  const Tensor x = call.input(0);
  require_rank_at_least(x, 1, "the input");
  // Without `spatial`, every element of a sample has parameters of its own.
  const Tensor rows = call.integer("spatial", 1) == 0 || x.rank() == 1 ? merge_axes(x, 1, x.rank()) : x;
  const auto vector = [&](size_t input) { return merge_axes(call.input(input), 0, call.input(input).rank()); };
  call.give(reshape(batch_norm(rows, vector(3), vector(4), epsilon_of(call), {vector(1), vector(2)}), x.shape()));
}

Tensor instance_norm(Call& call) {
  require_rank_at_least(call.input(0), 2, "the input");
  return group_norm(call.input(0), call.input(0).extent(1), epsilon_of(call), {call.input(1), call.input(2)});
}

Tensor group_norm_node(Call& call) {
  const Tensor x = call.input(0);
  require_rank_at_least(x, 2, "the input");
  const int64_t groups = call.integer("num_groups");
  const Expr members = divide_evenly(x.sizes(), x.extent(1), groups, "the channel count");
  // Opset 18 has one gain and bias for each group.
  const auto per_channel = [&](Tensor vector) {
    return call.opset() >= 21 ? vector
                              : merge_axes(broadcast_to(reshape(vector, {groups, 1}), {groups, members}), 0, 2);
  };
  return group_norm(x, groups, epsilon_of(call), {per_channel(call.input(1)), per_channel(call.input(2))});
}

Tensor mean_variance_norm(Call& call) {
  const Tensor x = call.input(0);
  const Integers axes = call.integers("axes", Integers{0, 2, 3});
  const auto [mean, variance] = moments(x, axes.empty() ? axis_range(0, x.rank()) : axes);
  const Tensor deviation =
      map(variance, [&](Scalar spread) { return apply(Op::sqrt, spread) + epsilon_of(call, 1e-9); });
  return convert((widen(x) - mean) / deviation, x.type());
}

Tensor lp_norm(Call& call) {
  const Tensor x = call.input(0);
  const Tensor norms = p_norm(widen(x), call.real("p", 2), [&](Tensor powers) {
    return reduce(powers, Reduction::sum, {call.integer("axis", -1)}, true);
  });
  return map(x, norms, [](Scalar element, Scalar norm) { return select(equal(norm, 0), 0, element / norm); });
}

}  // namespace

void add_normalization_operators(OperatorTable& table) {
  add(table, "Softmax", [](Call& call) { return softmax(call, Normalize::softmax); });
  add(table, "LogSoftmax", [](Call& call) { return softmax(call, Normalize::log_softmax); });
  add(table, "LayerNormalization", [](Call& call) { layer_norm_node(call, Normalize::standardize); });
  add(table, "RMSNormalization", [](Call& call) { layer_norm_node(call, Normalize::root_mean_square); });
  // ONNX Runtime's name for it, which exports put in the default domain.
  table["SimplifiedLayerNormalization"] = table["RMSNormalization"];
  add(table, "BatchNormalization", batch_norm_node);
  add(table, "InstanceNormalization", instance_norm);
  add(table, "GroupNormalization", group_norm_node);
  add(table, "MeanVarianceNormalization", mean_variance_norm);
  add(table, "LpNormalization", lp_norm);
  add(table, "LRN", [](Call& call) {
    return local_response_norm(call.input(0), call.integer("size"), call.real("alpha", 1e-4), call.real("beta", 0.75),
                               call.real("bias", 1));
  });
  add(table, "com.microsoft.SkipLayerNormalization", [](Call& call) { skip_layer_norm(call, Normalize::standardize); });
  add(table, "com.microsoft.SkipSimplifiedLayerNormalization",
      [](Call& call) { skip_layer_norm(call, Normalize::root_mean_square); });
  add(table, "com.microsoft.EmbedLayerNormalization", embed_layer_norm);
}

}  // namespace marquet::core::onnx
