#include "ops/recurrent.hpp"

#include "ops/attention.hpp"
#include "ops/convert.hpp"
#include "ops/functions.hpp"
#include "ops/linear.hpp"
#include "ops/views.hpp"

namespace marquet::core {
namespace {

struct State {
  Tensor hidden, memory;
};

// One layer's weights, cut and transposed once for all steps.
class Cell {
 public:
  Cell(const Recurrence& layer, Expr width)
      : layer_(layer), width_(width), weights_(transpose(widen(layer.hidden_weights), {1, 0})) {}

  // `input` is the step's projected input with both biases, but for the one that a GRU may apply before its reset.
  State step(Tensor input, const State& state) const {
    if (layer_.cell == Recurrence::gru) return {gru_step(input, state.hidden), state.memory};
    const Tensor sums = input + matmul(state.hidden, weights_);
    return layer_.cell == Recurrence::lstm ? lstm_step(sums, state.memory) : State{activate(0, sums), state.memory};
  }

 private:
  Tensor gates(Tensor all, int first, int count = 1) const { return slice(all, -1, width_ * first, width_ * count); }

  Tensor activate(int number, Tensor sums) const {
    return map(sums, [&](Scalar sum) {
      return layer_.activations[number](layer_.clip ? clamp(sum, -*layer_.clip, *layer_.clip) : sum);
    });
  }

  State lstm_step(Tensor sums, Tensor memory) const {
    const auto gate = [&](int number, Tensor seen) {
      const Tensor sum = gates(sums, number);
      return activate(0, layer_.peepholes ? sum + gates(widen(*layer_.peepholes), number) * seen : sum);
    };
    const Tensor input = gate(0, memory);
    const Tensor forget =
        layer_.couple_input_and_forget ? map(input, [](Scalar open) { return 1 - open; }) : gate(2, memory);
    memory = forget * memory + input * activate(1, gates(sums, 3));
    return {gate(1, memory) * map(memory, layer_.activations[2]), memory};
  }

  Tensor gru_step(Tensor input, Tensor hidden) const {
    const Tensor sums = matmul(hidden, layer_.linear_before_reset ? weights_ : gates(weights_, 0, 2));
    const Tensor update = activate(0, gates(input, 0) + gates(sums, 0));
    const Tensor reset = activate(0, gates(input, 1) + gates(sums, 1));
    const auto recalled = [&] {
      if (!layer_.linear_before_reset) return matmul(reset * hidden, gates(weights_, 2));
      return reset * (layer_.bias ? gates(sums, 2) + gates(widen(*layer_.bias), 5) : gates(sums, 2));
    };
    const Tensor candidate = activate(1, gates(input, 2) + recalled());
    return candidate + update * (hidden - candidate);
  }

  const Recurrence& layer_;
  Expr width_;
  Tensor weights_;
};

// The part of every step that does not depend on the state, as one product.
Tensor project(Tensor x, const Recurrence& layer, Expr width) {
  const Tensor sums = matmul(x, transpose(layer.input_weights, {1, 0}));
  if (!layer.bias) return sums;
  const Expr rows = sums.extent(-1);
  const Expr held_back = layer.cell == Recurrence::gru && layer.linear_before_reset ? width : 0;
  require_shape(*layer.bias, {rows * 2}, "the bias of one direction");
  const Tensor bias = widen(*layer.bias);
  return sums + (slice(bias, 0, 0, rows) + pad(slice(bias, 0, rows, rows - held_back), {0}, {held_back}));
}

int64_t step_count(Tensor x, int axis) {
  const int64_t length = x.sizes().fix(x.extent(axis));
  require(length <= most_unrolled_steps, "a recurrent layer can have {} steps, but has {}", most_unrolled_steps,
          length);
  return length;
}

}  // namespace

RecurrentResult recurrent(Tensor x, const Recurrence& layer) {
  require_float(x);
  require_rank(x, 3, "the input");
  require_rank(layer.hidden_weights, 2, "the recurrent weights of one direction");
  const std::array<int, 3> gate_counts{1, 3, 4};
  const Expr batch = x.extent(1), width = layer.hidden_weights.extent(1), rows = width * gate_counts[layer.cell];
  require_shape(layer.input_weights, {rows, x.extent(2)}, "the input weights of one direction");
  require_shape(layer.hidden_weights, {rows, width}, "the recurrent weights of one direction");
  require(layer.activations.size() == layer.cell + 1U, "this cell needs {} activations, but has {}", layer.cell + 1,
          layer.activations.size());
  if (layer.lengths) require_shape(*layer.lengths, {batch}, "the sequence lengths");
  const int64_t length = step_count(x, 0);

  const Tensor inputs = project(x, layer, width);
  const Tensor zeros = filled(x.builder(), inputs.type(), {batch, width}, 0);
  const auto first = [&](std::optional<Tensor> given) {
    if (given) require_shape(*given, zeros.shape(), "the initial state of one direction");
    return given ? widen(*given) : zeros;
  };
  State state{first(layer.hidden), first(layer.memory)};
  const Cell cell(layer, width);
  std::vector<Tensor> steps(length, zeros);
  for (int64_t count = 0; count < length; ++count) {
    const int64_t time = layer.backwards ? length - 1 - count : count;
    State next = cell.step(pick(inputs, 0, time), state);
    steps[time] = next.hidden;
    if (layer.lengths) {
      const Tensor running = map(
          unsqueeze(*layer.lengths, {1}),
          [&](Scalar end) {
            return static_cast<double>(time) < end.writer().position(end.writer().bound(end, length + 1));
          },
          boolean);
      steps[time] = select(running, next.hidden, zeros);
      next = {select(running, next.hidden, state.hidden), select(running, next.memory, state.memory)};
    }
    state = next;
  }
  const Tensor all = length > 0 ? stack(steps, 0) : filled(x.builder(), x.type(), {0, batch, width}, 0);
  return {convert(all, x.type()), convert(state.hidden, x.type()), convert(state.memory, x.type())};
}

LinearAttentionResult linear_attention(const LinearAttention& layer) {
  const Tensor query = layer.query, key = layer.key;
  GraphBuilder& builder = query.builder();
  const Expr width = layer.value.extent(3);
  const Shape shape{key.extent(0), key.extent(1), key.extent(3), width};
  require_shape(key, replaced(query.shape(), 1, key.extent(1)), "the key");
  require_shape(layer.value, replaced(key.shape(), 3, width), "the value");
  Tensor state = layer.state ? *layer.state : filled(builder, f32, shape, 0);
  require_shape(state, shape, "the state");
  // Both lists start with an empty part, which is all there is without a step.
  std::vector<Tensor> outputs{filled(builder, f32, {query.extent(0), query.extent(1), 0, width}, 0)};
  std::vector<Tensor> states{filled(builder, f32, inserted(shape, 1, 0), 0)};
  for (int64_t time = 0, length = step_count(query, 2); time < length; ++time) {
    const auto row = [&](Tensor x) { return slice(x, 2, time, 1); };
    const auto column = [&](Tensor x) { return move_axis(row(broadcast_to(x, key.shape())), 2, 3); };
    if (layer.log_decay) state = state * map(column(*layer.log_decay), [](Scalar x) { return apply(Op::exp, x); });
    Tensor lesson = row(layer.value);
    if (layer.rate) lesson = (lesson - matmul(row(key), state)) * broadcast_to(row(*layer.rate), lesson.shape());
    state = state + column(key) * lesson;
    outputs.push_back(matmul(row(query), repeat_heads(state, query.extent(1))));
    states.push_back(unsqueeze(state, {1}));
  }
  return {concat(outputs, 2), state, concat(states, 1)};
}

}  // namespace marquet::core
