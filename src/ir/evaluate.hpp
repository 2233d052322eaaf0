#pragma once

#include "ir/graph.hpp"

namespace marquet::core {

// What a kernel can report without stopping.
enum class Fault : uint32_t {
  none,
  index_out_of_range,  // A `bound` instruction had to clamp.
  overflow,            // A finite value became infinite when narrowed by the `precision` option.
};

// The memory behind one source of loads and stores. An index is row-major in `shape`.
struct HostView {
  Type type;
  Integers shape;
  void* data;
};
using ViewOf = std::function<HostView(int source)>;

// The plain evaluator: the definition of every node but Concat. Anchors accumulate in double.
[[nodiscard]] Fault evaluate(const Node& node, const ViewOf& view_of, std::span<const int64_t> symbols);
// An operand's result 0 at every point, in `type`.
Array evaluate(const Operand& operand, Type type, const ViewOf& view_of, std::span<const int64_t> symbols);
// Evaluates a node of a graph, Concat included, given the values that it reads. Returns those of Node::writes().
std::vector<Array> evaluate(const Graph& graph, const Node& node, const std::function<Array(int value)>& array_of);

// Throws the message for a fault, if there is one.
void throw_if(Fault fault);

}  // namespace marquet::core
