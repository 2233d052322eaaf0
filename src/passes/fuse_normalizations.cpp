#include <algorithm>

#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace marquet::core {
namespace {

// With more weights than this, a launch is nothing beside the time to read them.
constexpr int64_t most_weights = 1 << 23;

// Whether the node multiplies the whole value, as one row, and has no other use for it.
bool multiplies_row(const Graph& graph, const Node& node, int value) {
  if (!is_product_of_one_row(node)) return false;
  const Contraction& product = *node.as<Contraction>();
  const Instruction* load = product.input.formula.only_load();
  const auto loads_value = [&](const Instruction& step) { return step.op == Op::load && step.source == value; };
  return load && load->source == value && load->type == f32 && is_in_order(graph, *load, product.input.shape) &&
         example_count(graph, product.weights.shape) <= most_weights &&
         std::ranges::none_of(product.weights.formula.code, loads_value) &&
         std::ranges::none_of(node.epilogue.code, loads_value);
}

void fuse(const Graph& graph, const Node& normalization, Node& node) {
  Contraction& product = *node.as<Contraction>();
  const Index point = unflatten(axes_of(product.input.shape).back(), normalization.domain);
  Normalize anchor = *normalization.as<Normalize>();
  anchor.input = {product.input.shape, substitute(anchor.input.formula, point)};
  anchor.row_axes = 1;
  product.normalize = std::move(anchor);
  product.input.formula = stored_value(graph, normalization.epilogue, &point);
  add_origins(node, normalization.origins);
}

}  // namespace

void fuse_normalizations(Graph& graph, const Target& target) {
  const std::vector<std::vector<int>> readers = graph.readers();
  for (const Node& node : graph.nodes) {
    const auto* normalize = node.as<Normalize>();
    const Instruction* store = normalize ? only_store(node) : nullptr;
    if (!store || graph.values[store->source].arrangement || !is_in_order(graph, *store, node.domain)) continue;
    const Expr length = product(std::span(node.domain).last(normalize->row_axes));
    if (length != product(node.domain) || !length.is_constant() || length.constant() > target.longest_normalized_depth)
      continue;
    // Many threads of the product repeat the work, so it must be little.
    if (!normalize->input.formula.only_load() || normalize->input.type() != f32 || node.epilogue.arithmetic() > 8)
      continue;
    const std::vector<int>& users = readers[store->source];
    if (!std::ranges::all_of(users, [&](int user) { return multiplies_row(graph, graph.nodes[user], store->source); }))
      continue;
    for (const int user : users) fuse(graph, node, graph.nodes[user]);
  }
}

}  // namespace marquet::core
