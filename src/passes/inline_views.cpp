#include <algorithm>

#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace marquet::core {
namespace {

// At most one load, and nothing computed but the choice between it and a border's value.
bool is_view(const Formula& formula) {
  const auto only_moves = [&](const Instruction& step) {
    return step.op < Op::bound || (step.op == Op::select && formula.code[step.arguments[0]].op == Op::inside);
  };
  return std::ranges::count(formula.code, Op::load, &Instruction::op) <= 1 &&
         std::ranges::all_of(formula.code, only_moves);
}

// A reorder whose result is only moved again would be a wasted copy.
void drop_idle_reorders(Graph& graph) {
  const std::vector<std::vector<int>> readers = graph.readers();
  const auto only_moves = [&](int reader) {
    const std::optional<Operand> operand = as_operand(graph, graph.nodes[reader]);
    return operand && is_view(operand->formula);
  };
  for (size_t value = 0; value < readers.size(); ++value) {
    std::optional<Arrangement>& arrangement = graph.values[value].arrangement;
    if (arrangement && arrangement->is_optional && std::ranges::all_of(readers[value], only_moves)) arrangement.reset();
  }
}

}  // namespace

void inline_views(Graph& graph, const Target& /*target*/) {
  drop_idle_reorders(graph);
  std::vector<std::optional<Operand>> views(graph.values.size());
  const std::vector<int> writers = graph.writers();
  for (Node& node : graph.nodes) {
    std::vector<int> origins;
    for (const int value : node.reads()) {
      // A long chain of views would otherwise be listed over and over.
      if (views[value] && graph.nodes[writers[value]].origins.size() < longest_formula)
        std::ranges::copy(graph.nodes[writers[value]].origins, std::back_inserter(origins));
    }
    add_origins(node, origins);
    for (Formula* formula : node.formulas()) {
      inline_loads(graph, *formula, [&](int value) { return views[value] ? &*views[value] : nullptr; });
    }
    std::optional<Operand> operand = inlinable(graph, node);
    if (operand && is_view(operand->formula)) views[node.writes()[0]] = std::move(operand);
  }
}

}  // namespace marquet::core
