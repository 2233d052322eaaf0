// ONNX's own attention operators.
#include "ops/attention.hpp"

#include <cmath>

#include "base/context.hpp"
#include "onnx/operators/operators.hpp"
#include "onnx/order.hpp"
#include "ops/indexing.hpp"
#include "ops/linear.hpp"
#include "ops/normalization.hpp"

namespace marquet::core::onnx {
namespace {

// A mask may stop short of the last keys, which it then hides.
Tensor extended_mask(Tensor mask, Expr keys) {
  require_rank_at_least(mask, 1, "the mask");
  if (!mask.sizes().less(mask.extent(-1), keys)) return mask;
  const Shape none(mask.rank(), 0);
  return pad(mask, none, replaced(none, mask.rank() - 1, keys - mask.extent(-1)), Border::constant,
             filled(mask.builder(), mask.type(), {}, mask.type() == boolean ? 0 : -HUGE_VAL));
}

void attention_node(Call& call) {
  const Tensor query = heads_from(call, "q_num_heads", call.input(0)),
               fresh = heads_from(call, "kv_num_heads", call.input(1));
  const Tensor key = after_past(call, 4, fresh),
               value = after_past(call, 5, heads_from(call, "kv_num_heads", call.input(2)));
  const Expr queries = query.extent(2), keys = key.extent(2);
  AttentionOptions options{.softcap = call.real("softcap", 0)};
  if (call.has("scale")) options.scale = call.real("scale");
  if (call.has_input(3)) options.masks.push_back(extended_mask(call.input(3), keys));
  Tensor offsets = integer_vector(call.builder, {keys - fresh.extent(2)});
  if (call.has_input(6)) {
    options.masks.push_back(length_mask(keys, call.input(6)));
    offsets = call.input(6) - integer_vector(call.builder, {queries});
  }
  const int64_t left = call.integer("left_window_size", -1);
  const int64_t right = call.integer("is_causal", 0) != 0 ? 0 : call.integer("right_window_size", -1);
  if (left >= 0 || right >= 0) options.masks.push_back(band_mask(queries, keys, offsets, left, right));

  const AttentionSteps steps = attention(query, key, value, options);
  call.give(call.input(0).rank() == 3 ? merge_heads(steps.output) : steps.output);
  call.give(key);
  call.give(value);
  const std::array scores{steps.scaled, steps.capped, steps.masked, steps.weights};
  const auto mode = static_cast<size_t>(call.integer("qk_matmul_output_mode", 0));
  require(mode < scores.size(), "qk_matmul_output_mode must be from 0 to 3");
  call.give(convert(scores[mode], query.type()));
}

// Applies the graph in an attribute, if there is one, to a tensor.
Tensor modified_by(const Call& call, std::string_view attribute, Tensor x) {
  if (!call.has(attribute)) return x;
  const auto* found = std::get_if<std::shared_ptr<const Graph>>(call.find(attribute));
  require(found != nullptr && (*found)->inputs.size() == 1 && (*found)->outputs.size() == 1,
          "{} must be a graph with one input and one output", attribute);
  const Graph& graph = **found;
  std::map<std::string, Item> items;
  items.emplace(graph.inputs[0].name, x);
  items.try_emplace("");  // An omitted input.
  for (const auto& [name, array] : graph.initializers) items.emplace(name, call.builder.constant(array));
  const auto item = [&](const std::string& name) -> const Item& {
    require(items.contains(name), "{} may use only its own values, but uses \"{}\"", attribute, name);
    return items[name];
  };
  for (const Node& node : graph.nodes) {
    const Operator* op = find_operator(node);
    require(op != nullptr && op->lower, "{} cannot hold {}, which needs the host", attribute, node.op_type);
    Call inner{node, call.builder, {}};
    for (const std::string& name : node.inputs) inner.inputs.push_back(item(name));
    with_context(describe(node), [&] { op->lower(inner); });
    for (size_t number = 0; number < inner.outputs.size(); ++number) {
      if (inner.wants_output(number)) items[node.outputs[number]] = inner.outputs[number];
    }
  }
  const Tensor result = Call{call.node, call.builder, {item(graph.outputs[0].name)}}.input(0);
  require_shape(result, x.shape(), attribute);
  return result;
}

Tensor flex_attention(Call& call) {
  const Tensor query = call.input(0), value = call.input(2);
  require_rank(value, 4, "the value");
  const Tensor products =
      attention_scores(query, call.input(1), call.has("scale") ? std::optional(call.real("scale")) : std::nullopt);
  const Tensor scores =
      modified_by(call, "score_mod", convert(products, type_from(call, "softmax_precision", products.type())));
  const Tensor weights = modified_by(call, "prob_mod", normalize(scores, Normalize::softmax, {-1}));
  const Tensor values = convert(repeat_heads(value, query.extent(1)), weights.type());
  return convert(matmul(weights, values), query.type());
}

Tensor rotary_embedding(Call& call) {
  const auto table = [&](size_t input) {
    return call.has_input(3) ? gather(call.input(input), call.input(3), 0) : call.input(input);
  };
  const Tensor rotated = rotate_pairs(heads_from(call, "num_heads", call.input(0)), table(1), table(2),
                                      call.integer("interleaved", 0) != 0);
  return call.input(0).rank() == 3 ? merge_heads(rotated) : rotated;
}

}  // namespace

Tensor heads_from(const Call& call, std::string_view attribute, Tensor x) {
  return x.rank() == 4 ? x : split_heads(x, call.integer(attribute));
}

Tensor after_past(const Call& call, size_t input, Tensor x) {
  return call.has_input(input) ? concat({call.input(input), x}, 2) : x;
}

void add_attention_operators(OperatorTable& table) {
  add(table, "Attention", attention_node);
  add(table, "RotaryEmbedding", rotary_embedding);
  add(table, "ai.onnx.preview.FlexAttention", flex_attention);
}

}  // namespace marquet::core::onnx
