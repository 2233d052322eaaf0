#pragma once

#include "onnx/model.hpp"

namespace marquet::core::onnx {

// Such as: node "stem/conv" (Conv, opset 17). A node with no name goes by its first output.
std::string describe(const Node& node);
const std::string& display_name(const Node& node);

// The names that a node reads: its inputs, and whatever its subgraphs take from outside themselves.
std::vector<std::string_view> names_read(const Node& node);

// Moves each node after those that it reads from, and otherwise keeps the order. Throws if there is a cycle.
void sort_nodes(Graph& graph);

}  // namespace marquet::core::onnx
