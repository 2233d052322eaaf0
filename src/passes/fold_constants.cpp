#include <algorithm>
#include <cstring>

#include "ir/evaluate.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace marquet::core {
namespace {

bool is_worth_folding(const Graph& graph, const Node& node) {
  if (node.as<Custom>() || std::ranges::any_of(node.expressions(), &Expr::uses_symbols)) return false;
  int64_t read_bytes = 0, written_bytes = 0;
  for (const int value : node.reads()) {
    if (!graph.values[value].constant) return false;
    read_bytes += static_cast<int64_t>(graph.values[value].constant->bytes());
  }
  for (const int value : node.writes()) {
    if (graph.values[value].arrangement) return false;
    written_bytes +=
        example_count(graph, graph.values[value].shape) * static_cast<int64_t>(size_of(graph.values[value].type));
  }
  // A large broadcast, or weights being widened, is better computed where it is read.
  return !node.as<Map>() || written_bytes <= read_bytes + (1 << 20);
}

bool is_uniform(const Array& array) {
  const size_t width = size_of(array.type);
  return array.size() > 0 && std::memcmp(array.data.get(), array.data.get() + width, array.bytes() - width) == 0;
}

// A constant whose elements are all the same needs no memory, and neither does an element at a fixed index.
void inline_numbers(const Graph& graph, Formula& formula) {
  const auto is_number = [&](const Instruction& step) {
    // An index taken from data must still be checked.
    if (step.op != Op::load || !graph.values[step.source].constant || std::ranges::any_of(step.index, &Expr::uses_data))
      return false;
    return (step.guards.empty() && std::ranges::all_of(step.index, &Expr::is_constant)) ||
           is_uniform(*graph.values[step.source].constant);
  };
  if (std::ranges::none_of(formula.code, is_number)) return;
  formula = rewritten(formula, [&](FormulaWriter& writer, const Instruction& step) -> std::optional<Scalar> {
    if (!is_number(step)) return {};
    const Array& array = *graph.values[step.source].constant;
    const Expr offset = flatten(step.index, to_shape(array.shape));
    const int64_t position = offset.is_constant() && step.guards.empty() ? offset.constant() : 0;
    const Scalar number = is_float(step.type)
                              ? writer.real(step.type, read_real(array.type, array.data.get(), position))
                              : writer.integer(step.type, read_integer(array.type, array.data.get(), position));
    return select(writer.inside(step.guards), number, 0.0);
  });
}

}  // namespace

void fold_constants(Graph& graph, const Target& /*target*/) {
  std::vector<Node> kept;
  // Maps of constants that were too large to fold. What is summed from one, as from widened weights, may still fold.
  std::vector<std::optional<Operand>> postponed(graph.values.size());
  for (Node& node : graph.nodes) {
    Node whole = node;
    for (Formula* formula : whole.formulas()) {
      inline_loads(graph, *formula, [&](int value) { return postponed[value] ? &*postponed[value] : nullptr; });
    }
    if (is_worth_folding(graph, whole)) {
      const std::vector<Array> arrays =
          evaluate(graph, whole, [&](int value) { return *graph.values[value].constant; });
      for (size_t n = 0; n < arrays.size(); ++n) graph.values[node.writes()[n]].constant = arrays[n];
      continue;
    }
    const auto is_constant = [&](int value) { return graph.values[value].constant.has_value(); };
    if (whole.as<Map>() && std::ranges::all_of(whole.reads(), is_constant))
      postponed[node.writes()[0]] = inlinable(graph, whole);
    // Contractions want their operands in memory.
    for (Formula* formula : node.as<Contraction>() ? std::vector{&node.epilogue} : node.formulas())
      inline_numbers(graph, *formula);
    kept.push_back(std::move(node));
  }
  graph.nodes = std::move(kept);
}

}  // namespace marquet::core
