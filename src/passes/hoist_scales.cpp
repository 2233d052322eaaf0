#include <cmath>

#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace marquet::core {
namespace {

// If the operand reads a load times a number, makes it read that load and returns the number.
double remove_scale(const Graph& graph, const std::vector<int>& writers, Operand& operand) {
  const Instruction* load = operand.formula.only_load();
  if (!load || writers[load->source] < 0 || graph.values[load->source].type != f32) return 1;
  const std::optional<Operand> scaled = inlinable(graph, graph.nodes[writers[load->source]]);
  if (!scaled || scaled->formula.code.size() != 3) return 1;
  const Instruction& product = scaled->formula.result();
  if (product.op != Op::multiply && product.op != Op::divide) return 1;
  const Instruction *inner = &scaled->formula.code[product.arguments[0]],
                    *number = &scaled->formula.code[product.arguments[1]];
  if (product.op == Op::multiply && inner->op == Op::constant) std::swap(inner, number);
  // A factor far from 1 may be what keeps the sums in range.
  if (inner->op != Op::load || number->op != Op::constant || !(std::abs(std::log2(std::abs(number->real))) <= 6))
    return 1;

  const Operand unscaled{scaled->shape, {{*inner}, {0}}};
  const int value = load->source;
  inline_loads(graph, operand.formula, [&](int source) { return source == value ? &unscaled : nullptr; });
  return product.op == Op::multiply ? number->real : 1 / number->real;
}

}  // namespace

void hoist_scales(Graph& graph, const Target& /*target*/) {
  const std::vector<int> writers = graph.writers();
  for (Node& node : graph.nodes) {
    auto* contraction = node.as<Contraction>();
    const Instruction* weights = contraction ? contraction->weights.formula.only_load() : nullptr;
    if (!weights || graph.values[weights->source].constant) continue;
    const double scale =
        remove_scale(graph, writers, contraction->input) * remove_scale(graph, writers, contraction->weights);
    if (scale == 1) continue;
    node.epilogue =
        rewritten(node.epilogue, [&](FormulaWriter& writer, const Instruction& step) -> std::optional<Scalar> {
          return step.op == Op::result ? std::optional(writer.add(step) * scale) : std::nullopt;
        });
  }
}

}  // namespace marquet::core
