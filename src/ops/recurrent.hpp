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

}  // namespace marquet::core
