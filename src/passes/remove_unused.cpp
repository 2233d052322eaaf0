#include <algorithm>

#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace marquet::core {

void remove_unused(Graph& graph, const Target& /*target*/) {
  std::vector<bool> needed(graph.values.size());
  for (const int output : graph.outputs) needed[output] = true;
  const auto is_needed = [&](int value) { return bool{needed[value]}; };

  std::vector<Node> kept;
  for (size_t n = graph.nodes.size(); n-- > 0;) {
    Node& node = graph.nodes[n];
    const std::vector<int> written = node.writes();
    if (std::ranges::none_of(written, is_needed)) continue;
    if (!std::ranges::all_of(written, is_needed)) {
      node.epilogue =
          rewritten(node.epilogue, [&](FormulaWriter& writer, const Instruction& step) -> std::optional<Scalar> {
            if (step.op == Op::store && !needed[step.source]) return Scalar(writer, step.arguments[0]);
            return {};
          });
    }
    for (const int value : node.reads()) needed[value] = true;
    kept.push_back(std::move(node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
  for (size_t value = 0; value < needed.size(); ++value) {
    if (!needed[value]) graph.values[value].constant.reset();
  }
}

}  // namespace marquet::core
