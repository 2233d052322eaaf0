#pragma once

#include "ops/elementwise.hpp"

namespace marquet::core {

// Each step adds nodes to the graph, so time and memory at load grow with the length.
inline constexpr int64_t most_unrolled_steps = 1 << 14;

// One direction of a recurrent layer. Gates lie in ONNX's order: i, o, f, c for an LSTM and z, r, h for a GRU.
struct Recurrence {
  enum Cell : uint8_t { simple, gru, lstm };
  Cell cell;
  Tensor input_weights;                            // [gates * hidden, inputs]
  Tensor hidden_weights;                           // [gates * hidden, hidden]
  std::optional<Tensor> bias = {};                 // [2 * gates * hidden]: the input's, then the hidden state's.
  std::optional<Tensor> peepholes = {};            // [3 * hidden]
  std::optional<Tensor> hidden = {}, memory = {};  // The first state, [batch, hidden]. Zero if missing.
  std::optional<Tensor> lengths = {};              // [batch]
  std::vector<Unary> activations = {};             // One for a simple cell, two for a GRU, three for an LSTM.
  std::optional<double> clip = {};
  bool backwards = false, couple_input_and_forget = false, linear_before_reset = false;
};

struct RecurrentResult {
  Tensor steps;           // [time, batch, hidden], zero past an entry's length.
  Tensor hidden, memory;  // The last state. Only an LSTM has a memory.
};

// x is [time, batch, inputs]. The steps are unrolled, so the graph serves one length.
RecurrentResult recurrent(Tensor x, const Recurrence& layer);

// Attention as a recurrence on a state of [batch, heads, key width, value width]. The others are f32 too, and are
// [batch, heads, time, width] or broadcast to it. There may be more query heads, a run of which shares a state.
struct LinearAttention {
  Tensor query, key, value;
  std::optional<Tensor> state = {};      // Zero if missing.
  std::optional<Tensor> log_decay = {};  // Of the state's rows, before each step.
  std::optional<Tensor> rate = {};       // If given, the state learns at this rate only what it did not predict.
};

struct LinearAttentionResult {
  Tensor output, state;
  Tensor states;  // After each step, with time as axis 1.
};

LinearAttentionResult linear_attention(const LinearAttention& layer);

}  // namespace marquet::core
