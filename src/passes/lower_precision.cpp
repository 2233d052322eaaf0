#include <algorithm>
#include <bit>

#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace marquet::core {
namespace {

// Statistics and partial sums, as opposed to pooled activations.
bool holds_sums(const Graph& graph, const Node& node) {
  const auto* reduce = node.as<Reduce>();
  if (!reduce) return node.as<Scan>() != nullptr;
  if (reduce->folds[0] == Op::maximum || reduce->folds[0] == Op::minimum) return false;
  return example_count(graph, reduce->input.shape) > 27 * example_count(graph, node.domain) || reduce->folds.size() > 1;
}

// Whether f16 would turn some weight into infinity, or leave even the largest with few bits.
bool has_weights_beyond_f16(const Graph& graph, const Node& node) {
  for (const Operand* operand : node.operands()) {
    const Instruction* load = operand->formula.only_load();
    if (load == nullptr || graph.values[load->source].type != f32 || !graph.values[load->source].constant) continue;
    const Array& weights = *graph.values[load->source].constant;
    int32_t bits = 0;  // Magnitudes are in the order of their bits, and integers vectorise.
    for (const int32_t weight : std::span(weights.as<int32_t>(), weights.size()))
      bits = std::max(bits, weight & INT32_MAX);
    const auto largest = std::bit_cast<float>(bits);
    if (largest > 65504 || (largest > 0 && largest < 0x1p-12F)) return true;
  }
  return false;
}

}  // namespace

void lower_precision(Graph& graph, const Target& target, Type precision) {
  const auto narrow = [&](int number) {
    Value& value = graph.values[number];
    value.narrowed = target.stores_narrow && value.type == f32 && !value.constant && !value.arrangement;
  };
  for (Node& node : graph.nodes) {
    auto* contraction = node.as<Contraction>();
    auto* attention = node.as<Attention>();
    // A product with hardly any depth gains nothing, and is often one of positions and frequencies, which needs its
    // bits.
    const bool multiplies =
        attention ||
        (contraction && contraction->result_type() == f32 &&
         example_count(graph, part_of(contraction->weights.shape, 2, contraction->weights.shape.size())) >= 4);
    if (multiplies && precision == f16 && has_weights_beyond_f16(graph, node)) continue;
    if (multiplies) {
      Type& multiply = contraction ? contraction->multiply : attention->multiply;
      if (multiply == f32) multiply = precision;
      for (const Operand* operand : node.operands()) {
        if (contraction && contraction->normalize && operand == &contraction->normalize->input) continue;
        if (const Instruction* load = operand->formula.only_load()) narrow(load->source);
      }
    }
    // Narrowness spreads from products to what is computed from them, and so never reaches a mask.
    const bool inherits = !holds_sums(graph, node) &&
                          std::ranges::any_of(node.reads(), [&](int value) { return graph.values[value].narrowed; });
    const bool multiplies_codes = contraction && contraction->result_type() == i32;
    if (multiplies || multiplies_codes || inherits) std::ranges::for_each(node.writes(), narrow);
  }
}

}  // namespace marquet::core
