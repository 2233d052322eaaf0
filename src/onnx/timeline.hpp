#pragma once

#include "onnx/model.hpp"

namespace marquet::core::onnx {

// How a recurrent node goes through time. Its steps are unrolled, so a long sequence is run a block at a time.
struct Timeline {
  struct State {
    size_t input, output;
  };
  int axis = 0;
  std::vector<size_t> inputs, outputs;  // Those that have that axis.
  std::vector<State> states;
  // By direction. If there are two, they lie along the next axis of an output.
  std::vector<bool> backwards = {false};
  std::optional<size_t> lengths = {};  // The input that tells where each entry of the batch ends.
};

// A node with this attribute is given a block for each direction, end to end, and a row of lengths for each.
inline constexpr const char* block_attribute = "marquet.block";

// Nothing unless the node is recurrent.
std::optional<Timeline> timeline_of(const Node& node);

}  // namespace marquet::core::onnx
