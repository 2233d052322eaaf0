#include <algorithm>
#include <map>

#include "passes/innermost_axes.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace marquet::core {
namespace {

// The axis of a gather's source that an axis of the domain runs along, while no other load depends on that.
int channel_axis(const Graph& graph, const Node& node, const Instruction& gather) {
  for (int axis = 0; axis < std::ssize(node.domain); ++axis) {
    const auto moves = [&](Expr position) { return position.uses_axis(axis); };
    const auto found = std::ranges::find(gather.index, Expr::axis(axis, node.domain[axis]));
    const bool is_alone = std::ranges::none_of(node.formulas().front()->code, [&](const Instruction& step) {
      return step.op != Op::store && step.source != gather.source && std::ranges::any_of(step.index, moves);
    });
    if (found != gather.index.end() && is_alone && graph.sizes.example(node.domain[axis]) >= 16)
      return static_cast<int>(found - gather.index.begin());
  }
  return -1;
}

Index with_last(const Index& index, int axis) {
  Index moved = index;
  std::rotate(moved.begin() + axis, moved.begin() + axis + 1, moved.end());
  return moved;
}

// Adds a value whose last axis is the source's `axis`, and returns the node that fills it.
Node transposing_copy(Graph& graph, int source, int axis, const std::vector<int>& origins) {
  const Type type = graph.values[source].type;
  const Shape shape = graph.values[source].shape;
  const int copy = graph.add_value({.type = type, .shape = with_last(shape, axis), .arrangement = Arrangement{}});
  FormulaWriter writer;
  writer.store(copy, with_last(axes_of(shape), axis), writer.splice(operand_of(graph, source).formula, nullptr)[0]);
  return {Map{}, shape, writer.finish(), origins};
}

}  // namespace

void transpose_sampled(Graph& graph, const Target& target) {
  if (!target.gathers_rows) return;
  const std::vector<AxisChoice> innermost = choose_innermost_axes(graph, {});
  std::vector<Node> nodes;
  for (Node& node : graph.nodes) {
    std::map<int, std::vector<Instruction*>> gathers;
    for (Instruction& step : node.formulas().empty() ? std::span<Instruction>() : node.formulas().front()->code) {
      if ((node.as<Map>() || node.as<Reduce>()) && step.op == Op::load && !step.index.empty() &&
          step.index[innermost[step.source].axis].uses_data()) {
        gathers[step.source].push_back(&step);
      }
    }
    for (const auto& [source, loads] : gathers) {
      const int axis = channel_axis(graph, node, *loads[0]);
      const Shape& points = node.as<Reduce>() ? node.as<Reduce>()->input.shape : node.domain;
      // The copy pays only if it is read several times over, and the result is transposed back once for many loads.
      const int64_t reads = example_count(graph, points) * std::ssize(loads);
      if (axis < 0 || reads < 2 * example_count(graph, graph.values[source].shape) ||
          reads < 4 * example_count(graph, node.domain)) {
        continue;
      }
      const int copy = nodes.emplace_back(transposing_copy(graph, source, axis, node.origins)).writes()[0];
      for (Instruction* load : loads) {
        load->source = copy;
        load->index = with_last(load->index, axis);
      }
    }
    nodes.push_back(std::move(node));
  }
  graph.nodes = std::move(nodes);
}

}  // namespace marquet::core
