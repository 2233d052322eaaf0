#pragma once

#include "ir/layout.hpp"
#include "ir/node.hpp"
#include "ir/sizes.hpp"

namespace marquet::core {

struct Value {
  Type type;
  Shape shape;
  std::optional<Array> constant = {};
  // Set on inputs and outputs, and where the caller forces a format. Such a value is always stored, and stored so.
  std::optional<Arrangement> arrangement = {};
  bool narrowed = false;  // An f32 value that the `precision` option stores as f16 or bf16.
  std::string name = {};  // For reports only.
  Shape room = {};        // If set, this input or output is the first corner of a row-major buffer of that shape.
  int grows_from = -1;    // Of an output: the input that it begins with, and whose memory every run gives it.
};

// Straight-line work on tensors. Each value is written by one node, and nodes are in an order that can run.
struct Graph {
  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<int> inputs, outputs;  // Distinct values; a node writes each output that is not empty.
  std::vector<std::string> origins;  // The source operators, by the user's names.
  Sizes sizes;

  int add_value(Value value);
  // For each value, the node that writes it or -1, and the nodes that read it.
  std::vector<int> writers() const;
  std::vector<std::vector<int>> readers() const;
};

// An operand that is one whole value.
Operand operand_of(const Graph& graph, int value);
// What a map stores, before it is converted to the value's type, if it stores one whole value in place and no other.
std::optional<Operand> as_operand(const Graph& graph, const Node& node);
Node copy_node(const Graph& graph, int from, int to);
// Throws if a value is read before it is written, or an access has the wrong rank or type.
void verify(const Graph& graph);
std::string to_string(const Graph& graph);

}  // namespace marquet::core
