#include "ops/recurrent.hpp"

#include <cmath>

#include "onnx/operators/operators.hpp"
#include "onnx/timeline.hpp"
#include "ops/attention.hpp"

namespace marquet::core::onnx {
namespace {

Timeline layer_timeline(const Call& call) {
  enum Direction : uint8_t { forward, reverse, bidirectional };
  const int direction = call.choice("direction", {"forward", "reverse", "bidirectional"}, "forward");
  Timeline timeline{call.integer("layout", 0) != 0 ? 1 : 0, {0}, {0}, {{5, 1}}, {direction == reverse}, 4};
  if (direction == bidirectional) timeline.backwards.push_back(true);
  if (call.node.op_type == "LSTM") timeline.states.push_back({6, 2});
  return timeline;
}

void recurrent_node(Call& call, Recurrence::Cell cell, const std::vector<std::string>& usual_activations) {
  const Timeline timeline = layer_timeline(call);
  const int64_t directions = std::ssize(timeline.backwards);
  const bool batch_first = timeline.axis == 1, is_block = call.has(block_attribute);
  const auto time_first = [&](Tensor x) { return batch_first ? move_axis(x, 0, 1) : x; };
  const std::vector<std::string> names = call.texts("activations", usual_activations);
  require(!names.empty() && names.size() % usual_activations.size() == 0,
          "each direction needs {} activations, but they are {}", usual_activations.size(), names);
  std::vector<double> alphas = call.reals("activation_alpha", std::vector<double>{});
  std::vector<double> betas = call.reals("activation_beta", std::vector<double>{});

  std::vector<Tensor> steps, hidden, memory;
  for (int64_t number = 0; number < directions; ++number) {
    const auto share = [&](Tensor all) {
      require_rank_at_least(all, 2, "a weight or state");
      require_shape(all, replaced(all.shape(), 0, directions), "a weight or state");
      return pick(all, 0, number);
    };
    const auto block = [&](Tensor all) {
      if (!is_block) return all;
      const int64_t extent = all.sizes().fix(all.extent(0)) / directions;
      return slice(all, 0, number * extent, extent);
    };
    Recurrence layer{cell, share(call.input(1)), share(call.input(2))};
    if (call.has_input(3)) layer.bias = share(call.input(3));
    if (call.has_input(5)) layer.hidden = share(time_first(call.input(5)));
    if (call.has_input(6)) layer.memory = share(time_first(call.input(6)));
    if (call.has_input(7)) layer.peepholes = share(call.input(7));
    if (call.has("clip")) layer.clip = call.real("clip");
    if (call.has_input(4)) layer.lengths = is_block ? share(call.input(4)) : call.input(4);
    layer.backwards = timeline.backwards[number];
    layer.couple_input_and_forget = call.integer("input_forget", 0) != 0;
    layer.linear_before_reset = call.integer("linear_before_reset", 0) != 0;
    for (size_t entry = 0; entry < usual_activations.size(); ++entry) {
      const std::string& name = names[(number * usual_activations.size() + entry) % names.size()];
      layer.activations.push_back(activation_named(name, alphas, betas));
    }
    const RecurrentResult result = recurrent(block(time_first(call.input(0))), layer);
    steps.push_back(time_first(result.steps));
    hidden.push_back(result.hidden);
    memory.push_back(result.memory);
  }
  call.give(stack(steps, batch_first ? 2 : 1));
  call.give(time_first(stack(hidden, 0)));
  call.give(time_first(stack(memory, 0)));
}

void linear_attention_node(Call& call) {
  enum Rule : uint8_t { gated = 1, delta = 2 };
  const int rule = call.choice("update_rule", {"linear", "gated", "delta", "gated_delta"}, "gated_delta");
  require(call.has_input(4) == ((rule & gated) != 0) && call.has_input(5) == ((rule & delta) != 0),
          "a gated rule needs the decay, a delta rule needs beta, and other rules take neither");
  const int64_t key_heads = call.integer("kv_num_heads"), value_heads = call.integer("v_num_heads", 0);
  const int64_t heads = value_heads != 0 ? value_heads : key_heads;
  const Type type = call.input(0).type(), state_type = call.has_input(3) ? call.input(3).type() : type;
  const auto by_head = [&](size_t input, int64_t count) { return split_heads(convert(call.input(input), f32), count); };

  Tensor query = by_head(0, call.integer("q_num_heads"));
  if (value_heads != 0) query = repeat_heads(query, heads);
  LinearAttention layer{query, repeat_heads(by_head(1, key_heads), heads), by_head(2, heads)};
  if (call.has_input(3)) layer.state = convert(call.input(3), f32);
  if (call.has_input(4)) layer.log_decay = by_head(4, heads);
  if (call.has_input(5)) layer.rate = unsqueeze(transpose(convert(call.input(5), f32), {0, 2, 1}), {3});
  const LinearAttentionResult result = linear_attention(layer);

  const double scale = call.real("scale", 0);
  const Tensor output = result.output * (scale != 0 ? scale : 1 / std::sqrt(query.sizes().fix(query.extent(3))));
  call.give(convert(merge_heads(output), type));
  call.give(convert(result.state, state_type));
  call.give(convert(result.states, state_type));
}

}  // namespace

std::optional<Timeline> timeline_of(const Node& node) {
  const std::string& type = node.op_type;
  if (node.domain == "marquet" && type == "LstmLayer") return Timeline{0, {0}, {0}, {{4, 1}, {5, 2}}};
  if (!node.domain.empty()) return {};
  if (type == "LinearAttention") return Timeline{1, {0, 1, 2, 4, 5}, {0, 2}, {{3, 1}}};
  if (type != "RNN" && type != "GRU" && type != "LSTM") return {};
  GraphBuilder unused;
  return layer_timeline({node, unused, {}});
}

void add_recurrent_operators(OperatorTable& table) {
  add(table, "RNN", [](Call& call) { recurrent_node(call, Recurrence::simple, {"Tanh"}); });
  add(table, "GRU", [](Call& call) { recurrent_node(call, Recurrence::gru, {"Sigmoid", "Tanh"}); });
  add(table, "LSTM", [](Call& call) { recurrent_node(call, Recurrence::lstm, {"Sigmoid", "Tanh", "Tanh"}); });
  add(table, "LinearAttention", linear_attention_node);
}

}  // namespace marquet::core::onnx
