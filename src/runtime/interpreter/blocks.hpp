#pragma once

#include "runtime/interpreter/routine.hpp"

// Runs a recurrent node on one block of time after another, so that a few small segments serve every length.
namespace marquet::core::interpreter {

class Execution;

// The graph that computes one block, or null if the node is not recurrent. It reads the weights from outside.
std::shared_ptr<const onnx::Graph> block_graph(const onnx::Node& node);
// Whether the node's sequence is too long or too changeable to be unrolled whole among its neighbours.
bool needs_blocks(const onnx::Call& call);
// For a step whose body is that graph.
std::vector<Content> run_in_blocks(const Step& step, Execution& execution);

}  // namespace marquet::core::interpreter
