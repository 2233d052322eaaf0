#include <algorithm>
#include <map>

#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace marquet::core {

void shrink_broadcasts(Graph& graph, const Target& /*target*/) {
  std::map<int, Operand> views;
  std::vector<Node> nodes;
  for (Node& original : graph.nodes) {
    Node& node = nodes.emplace_back(std::move(original));
    for (Formula* formula : node.formulas()) {
      inline_loads(graph, *formula, [&](int value) { return views.contains(value) ? &views.at(value) : nullptr; });
    }
    const std::optional<Operand> operand = inlinable(graph, node);
    if (!operand) continue;
    uint64_t used = 0;
    for (const Expr position : operand->formula.positions()) used |= position.axes();
    const int whole = node.writes()[0];
    Value small = graph.values[whole];
    for (size_t axis = 0; axis < small.shape.size(); ++axis) {
      if ((used >> axis & 1) == 0) small.shape[axis] = 1;
    }
    if (small.shape == operand->shape) continue;

    FormulaWriter writer;
    const int value = graph.add_value(small);
    views[whole] = {operand->shape, writer.finish(writer.load(value, register_type(small.type), axes_of(small.shape)))};
    // The whole stays defined, for readers that need it in memory.
    node = map_node({small.shape, operand->formula}, value, node.origins);
    nodes.push_back(map_node(views[whole], whole, node.origins));
  }
  graph.nodes = std::move(nodes);
}

}  // namespace marquet::core
