// A product, a softmax along its rows, and a second product: recognised by how the indices line up, whatever
// reshapes, scales and masks the exporter wrote between them.

#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace marquet::core {
namespace {

// What a softmax's epilogue does to its result, roundings aside.
enum class Afterwards : uint8_t { nothing, zeroes_nan, other };

Afterwards classify(const Formula& epilogue) {
  const auto argument = [&](const Instruction& step, int n) -> const Instruction& {
    const Instruction* found = &epilogue.code[step.arguments[n]];
    while (found->op == Op::round_f16 || found->op == Op::round_bf16) found = &epilogue.code[found->arguments[0]];
    return *found;
  };
  const Instruction& stored = argument(epilogue.code.back(), 0);
  if (stored.op == Op::result) return Afterwards::nothing;
  if (stored.op != Op::select) return Afterwards::other;
  const Instruction &is_nan = argument(stored, 0), &zero = argument(stored, 1);
  if (is_nan.op != Op::bit_xor || argument(is_nan, 1).op != Op::constant || argument(is_nan, 1).integer != 1)
    return Afterwards::other;
  const Instruction& is_number = argument(is_nan, 0);
  const bool matches = is_number.op == Op::equal && is_number.arguments[0] == is_number.arguments[1] &&
                       argument(is_number, 0).op == Op::result && zero.op == Op::constant && zero.real == 0 &&
                       argument(stored, 2).op == Op::result;
  return matches ? Afterwards::zeroes_nan : Afterwards::other;
}

}  // namespace

void recognize_attention(Graph& graph, const Target& target) {
  const std::vector<int> writers = graph.writers();
  const std::vector<std::vector<int>> readers = graph.readers();
  // The node that writes `operand` in order, for it alone.
  const auto private_producer = [&](const Operand& operand) -> const Node* {
    const Instruction* load = operand.formula.only_load();
    if (!load || writers[load->source] < 0 || readers[load->source].size() != 1 ||
        graph.values[load->source].arrangement)
      return nullptr;
    const Node& producer = graph.nodes[writers[load->source]];
    const Instruction* store = only_store(producer);
    return store && is_in_order(graph, *load, operand.shape) && is_in_order(graph, *store, producer.domain) ? &producer
                                                                                                            : nullptr;
  };
  const auto is_product = [](const Node* node) {
    return node && node->as<Contraction>() && node->as<Contraction>()->spatial_rank() == 0 &&
           node->as<Contraction>()->input.type() == f32;
  };
  const auto fits = [&](Expr head) { return head.is_constant() && head.constant() <= target.largest_head; };

  for (Node& node : graph.nodes) {
    if (!is_product(&node)) continue;
    const Contraction mix = *node.as<Contraction>();
    const Node* middle = private_producer(mix.input);
    const Normalize* softmax = middle ? middle->as<Normalize>() : nullptr;
    if (!softmax || softmax->kind != Normalize::softmax || classify(middle->epilogue) == Afterwards::other) continue;
    if (product(std::span(middle->domain).last(softmax->row_axes)) != mix.input.shape[2]) continue;
    const Node* first = private_producer(softmax->input);
    if (!is_product(first) || first->domain != mix.input.shape) continue;
    const Contraction& match = *first->as<Contraction>();
    if (!fits(match.input.shape[2]) || !fits(node.domain[2])) continue;

    node.anchor = Attention{match.input,
                            match.weights,
                            mix.weights,
                            {first->domain, stored_value(graph, first->epilogue, nullptr)},
                            classify(middle->epilogue) == Afterwards::zeroes_nan,
                            match.multiply == mix.multiply ? mix.multiply : f32};
    add_origins(node, first->origins);
    add_origins(node, middle->origins);
  }
}

}  // namespace marquet::core
