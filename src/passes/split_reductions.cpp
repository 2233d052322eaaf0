#include <algorithm>
#include <bit>

#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace marquet::core {

void split_reductions(Graph& graph, const Target& target) {
  expand_nodes(graph, [&](Node& node, std::vector<Node>& nodes) {
    auto* reduce = node.as<Reduce>();
    const Shape window =
        reduce ? part_of(reduce->input.shape, node.domain.size(), reduce->input.shape.size()) : Shape();
    const int64_t points = reduce ? example_count(graph, node.domain) : 1, length = example_count(graph, window);
    // A second launch pays only if there is much to fold, and each piece should still be long.
    const auto pieces = static_cast<int64_t>(
        std::bit_floor<uint64_t>(std::min({target.parallel_points / points, length / 64, int64_t{1024}})));
    if (pieces < 4 || length < 1024 || points * length < (1 << 17)) return;

    const size_t rank = node.domain.size();
    const Shape partial_shape = joined(node.domain, {pieces}),
                loops = joined(partial_shape, {ceil_div(product(window), pieces)});
    const Index at = axes_of(loops);
    const Expr position = at[rank] * loops.back() + at.back();
    const Index original = joined(part_of(at, 0, rank), unflatten(position, window));
    const Guards inside{{position, product(window)}};

    const Operand terms{loops, guarded_terms(reduce->input.formula, original, inside, reduce->folds)};
    FormulaWriter stores, loads;
    std::vector<Scalar> partials;
    for (int n = 0; n < std::ssize(reduce->folds); ++n) {
      const Type type = terms.formula.result(n).type;
      const int partial = graph.add_value({type, partial_shape});
      stores.store(partial, axes_of(partial_shape), stores.result(n, type));
      partials.push_back(loads.load(partial, type, axes_of(partial_shape)));
    }
    nodes.push_back({Reduce{terms, reduce->folds}, partial_shape, stores.finish(), node.origins});
    reduce->input = {partial_shape, loads.finish(partials)};
    nodes.push_back(std::move(node));
  });
}

}  // namespace marquet::core
