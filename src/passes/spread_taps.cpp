#include "ir/loops.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace marquet::core {
namespace {

// How many of the last spatial axes should have their taps among the outputs.
int axes_to_spread(const Graph& graph, const Node& node, int64_t lanes) {
  const auto* contraction = node.as<Contraction>();
  if (!contraction || contraction->result_type() != f32 || !product(contraction->weights.shape).is_constant()) return 0;
  const Integers weights = evaluate(contraction->weights.shape, {});
  const int64_t depth = element_count(std::span(weights).subspan(2));
  // In multiplications of a vector. Each column that is stored and added up again costs about two.
  const auto cost = [&](int64_t taps) {
    return (weights[1] * taps + lanes - 1) / lanes * (depth / taps) + 2 * weights[1] * taps;
  };
  int best = 0;
  int64_t least = depth / 2, taps = 1;
  for (int count = 1, axis = contraction->spatial_rank() - 1; axis >= 0; ++count, --axis) {
    taps *= weights[2 + axis];
    const int64_t span = (weights[2 + axis] - 1) * contraction->dilations[axis];
    if (contraction->strides[axis] != 1 || taps > 32 || graph.sizes.example(node.domain[2 + axis]) < 4 * span) break;
    if (cost(taps) < least) least = cost(taps), best = count;
  }
  return weights.back() == 1 ? 0 : best;
}

// Leaves in `node` the sum of the shifted partial results, and returns the contraction that makes them.
Node split(Graph& graph, Node& node, int count) {
  Contraction contraction = *node.as<Contraction>();
  const size_t last = node.domain.size() - 1, first = last - count;
  Shape& weights = contraction.weights.shape;
  const Shape window = part_of(weights, first, last), columns = joined(window, {weights[1]});
  Shape domain = node.domain;
  domain[last] = weights[1] = product(columns);
  for (size_t axis = first; axis < last; ++axis) {
    domain[axis] = contraction.input.shape[axis];
    weights[axis] = 1;
  }
  Index weight = axes_of(weights);
  const Index column = unflatten(weight[1], columns);
  weight[1] = column.back();
  std::copy_n(column.begin(), count, weight.begin() + static_cast<ptrdiff_t>(first));
  contraction.weights.formula = substitute(contraction.weights.formula, weight);

  // Each column is a plane, so that the sum reads neighbours.
  const auto planar = [&](const Index& index) { return joined({index[last]}, part_of(index, 0, last)); };
  const int partial = graph.add_value({.type = f32, .shape = planar(domain), .arrangement = Arrangement{}});
  FormulaWriter store, load;
  store.store(partial, planar(axes_of(domain)), store.result(0, f32));

  const Shape loops = joined(node.domain, window);
  const Index at = axes_of(loops), tap = part_of(at, last + 1, at.size());
  Index source = part_of(at, 0, last + 1);
  source[last] = flatten(joined(tap, {at[last]}), columns);
  for (size_t axis = first; axis < last; ++axis)
    source[axis] = at[axis] + tap[axis - first] * contraction.dilations[axis - 2];
  node.anchor = Reduce{{loops, load.finish(load.load(partial, f32, planar(source)))}, {Op::add}};
  return {contraction, domain, store.finish(), node.origins};
}

}  // namespace

void spread_taps(Graph& graph, const Target& target) {
  std::vector<Node> nodes;
  for (Node& node : graph.nodes) {
    const int count = target.product_lanes > 1 ? axes_to_spread(graph, node, target.product_lanes) : 0;
    if (count > 0) nodes.push_back(split(graph, node, count));
    nodes.push_back(std::move(node));
  }
  graph.nodes = std::move(nodes);
}

}  // namespace marquet::core
