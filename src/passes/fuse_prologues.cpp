#include <algorithm>

#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace marquet::core {
namespace {

int64_t loads_of(const Formula& formula, int value) {
  return std::ranges::count_if(formula.code,
                               [&](const Instruction& step) { return step.op == Op::load && step.source == value; });
}

// How many times `reader` would compute an element of `definition`, in all; nothing if it cannot take the work in.
std::optional<int64_t> evaluations(const Graph& graph, const Target& target, const Node& reader, int value,
                                   const Operand& definition, bool is_constant) {
  if (reader.as<Concat>() || reader.as<Custom>() || (reader.as<Update>() && reader.as<Update>()->base == value))
    return {};
  const auto* contraction = reader.as<Contraction>();
  const auto* attention = reader.as<Attention>();
  int64_t count = loads_of(reader.epilogue, value) * example_count(graph, reader.domain);
  if (reader.epilogue.code.size() > longest_formula) return {};
  for (const Operand* operand : reader.operands()) {
    const int64_t loads = loads_of(operand->formula, value);
    if (loads == 0) continue;
    if (attention && operand != &attention->score) return {};
    // Constant weights are computed once, as they are packed.
    if (contraction && operand == &contraction->weights) {
      if (!is_constant) return {};
      continue;
    }
    if (contraction) {
      const Shape taps = part_of(contraction->weights.shape, 2, 2 + contraction->spatial_rank());
      // Storing an image of a few planes for a convolution would transpose it, into vectors that are mostly empty.
      const bool is_image = reader.domain[0] == 1 && always_at_most(operand->shape.back() * 2, target.product_lanes);
      if ((product(taps) != 1 && !is_image) || definition.formula.arithmetic() > target.prologue_arithmetic) return {};
      if (is_image) {
        count += loads * example_count(graph, definition.shape);
        continue;
      }
    }
    count += loads * example_count(graph, operand->shape);
  }
  return count;
}

bool is_cheap(const Formula& formula) {
  const auto is_slow = [](const Instruction& step) {
    return (step.op >= Op::sqrt && step.op <= Op::sigmoid) || step.op == Op::divide || step.op == Op::remainder ||
           step.op == Op::power || step.op == Op::atan2;
  };
  return formula.arithmetic() <= 4 && std::ranges::count(formula.code, Op::load, &Instruction::op) <= 3 &&
         std::ranges::none_of(formula.code, is_slow);
}

}  // namespace

void fuse_prologues(Graph& graph, const Target& target) {
  const std::vector<std::vector<int>> readers = graph.readers();
  for (const Node& node : graph.nodes) {
    const std::optional<Operand> definition = inlinable(graph, node);
    if (!definition) continue;
    const int value = node.writes()[0];
    const bool is_constant =
        std::ranges::none_of(node.expressions(), &Expr::uses_symbols) &&
        std::ranges::all_of(node.reads(), [&](int source) { return graph.values[source].constant.has_value(); });
    std::optional<int64_t> total = 0;
    for (const int reader : readers[value]) {
      const std::optional<int64_t> count =
          evaluations(graph, target, graph.nodes[reader], value, *definition, is_constant);
      total = total && count ? std::optional(*total + *count) : std::nullopt;
    }
    // Storing the value and loading it again costs about as much as a few more evaluations of something cheap.
    if (!total || *total > example_count(graph, definition->shape) * (is_cheap(definition->formula) ? 3 : 1)) continue;
    for (const int reader : readers[value]) {
      for (Formula* formula : graph.nodes[reader].formulas()) {
        inline_loads(graph, *formula, [&](int source) { return source == value ? &*definition : nullptr; });
      }
      add_origins(graph.nodes[reader], node.origins);
    }
  }
}

}  // namespace marquet::core
