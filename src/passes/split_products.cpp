#include <algorithm>
#include <bit>

#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace marquet::core {
namespace {

int64_t count_pieces(const Graph& graph, const Target& target, const Node& node) {
  const auto* contraction = node.as<Contraction>();
  if (!target.wants_short_rows || !contraction || contraction->spatial_rank() > 0) return 1;
  const int64_t results = example_count(graph, node.domain), units = target.parallel_points / 32;
  const int64_t depth = graph.sizes.example(contraction->weights.shape.back());
  // A unit takes a few results of a thin product, or a tile of 32 by 32 of any other.
  if (graph.sizes.example(node.domain[1]) <= 4) return std::min(units * 4 / results, depth / 2048);
  if (target.wants_shallow_tiles) return std::min(units * 4096 / results, depth / 768);
  return std::min(units * 1024 / results, depth / 8192);
}

// The pieces of the depth become more groups, whose partial sums a second node adds up.
void split(Graph& graph, Node node, int64_t pieces, std::vector<Node>& nodes) {
  Contraction contraction = *node.as<Contraction>();
  const Type type = contraction.result_type();
  const Expr depth = contraction.weights.shape.back(), groups = node.domain[0] * pieces;
  for (Operand* operand : {&contraction.input, &contraction.weights}) {
    operand->shape = {groups, operand->shape[1], ceil_div(depth, pieces * 16) * 16};
    const Index at = axes_of(operand->shape);
    const Expr position = at[0] % pieces * operand->shape[2] + at[2];
    operand->formula =
        guarded_terms(operand->formula, {at[0] / pieces, at[1], position}, {{position, depth}}, {Op::add});
  }
  // Their own format keeps them from being narrowed.
  const Shape domain{groups, node.domain[1], node.domain[2]};
  const int partial = graph.add_value({.type = type, .shape = domain, .arrangement = Arrangement{}});
  FormulaWriter stores, loads;
  stores.store(partial, axes_of(domain), stores.result(0, type));
  nodes.push_back({std::move(contraction), domain, stores.finish(), node.origins});

  const Shape loops = joined(node.domain, {pieces});
  const Index at = axes_of(loops);
  const auto part = [&](FormulaWriter& writer, Expr piece) {
    return writer.load(partial, type, {at[0] * pieces + piece, at[1], at[2]});
  };
  if (pieces > 8) {
    node.anchor = Reduce{{loops, loads.finish(part(loads, at[3]))}, {Op::add}};
  } else {
    // As a map, the sum can move into its reader.
    node.anchor = Map{};
    node.epilogue = rewritten(node.epilogue, [&](FormulaWriter& writer, const Instruction& step) {
      std::optional<Scalar> sum;
      for (int64_t piece = 0; step.op == Op::result && piece < pieces; ++piece)
        sum = sum ? *sum + part(writer, piece) : part(writer, piece);
      return sum;
    });
  }
  nodes.push_back(std::move(node));
}

}  // namespace

void split_products(Graph& graph, const Target& target) {
  expand_nodes(graph, [&](Node& node, std::vector<Node>& nodes) {
    // Powers of two are likeliest to divide the depth.
    const auto pieces = static_cast<int64_t>(std::bit_floor<uint64_t>(count_pieces(graph, target, node) * 4 / 3));
    if (pieces >= 4) split(graph, std::move(node), pieces, nodes);
  });
}

}  // namespace marquet::core
