// Only the points of an update that touch the same element need to run in order. A stable sort by that element puts
// them side by side, and the first of each such run then does the work of them all.

#include <algorithm>

#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace marquet::core {
namespace {

bool is_worth_sorting(const Graph& graph, const Target& target, const Node& node) {
  const Instruction* store = node.as<Update>() && target.wants_short_rows ? only_store(node) : nullptr;
  if (!store || !store->guards.empty()) return false;
  const auto reads_elsewhere = [&](const Instruction& step) {
    return step.op == Op::load && step.source == store->source && step.index != store->index;
  };
  const int64_t length = graph.sizes.example(node.domain.back());
  return length > 32 && example_count(graph, node.domain) / length < 16 * target.parallel_points &&
         std::ranges::none_of(node.epilogue.code, reads_elsewhere);
}

// A number for the element that a point touches, over only those axes that can change it within a row.
Operand keys_of(const Graph& graph, const Node& node) {
  const int last = static_cast<int>(node.domain.size()) - 1;
  FormulaWriter writer;
  std::optional<Scalar> key;
  writer.splice(node.epilogue, nullptr, {}, [&](Instruction step) {
    if (step.op != Op::store) return key;
    for (Expr& position : step.index) position = position.uses_data() || position.uses_axis(last) ? position : 0;
    return key = writer.position(flatten(step.index, graph.values[step.source].shape));
  });
  Operand keys{node.domain, writer.finish(*key)};
  const std::vector<Expr> positions = keys.formula.positions();
  for (int axis = 0; axis < last; ++axis) {
    if (std::ranges::none_of(positions, [&](Expr position) { return position.uses_axis(axis); })) keys.shape[axis] = 1;
  }
  return keys;
}

void sort_update(Graph& graph, Node node, std::vector<Node>& nodes) {
  const Operand keys = keys_of(graph, node);
  const int sorted = graph.add_value({i64, keys.shape}), order = graph.add_value({i64, keys.shape});
  FormulaWriter stores;
  stores.store(sorted, axes_of(keys.shape), stores.result(0, i64));
  stores.store(order, axes_of(keys.shape), stores.result(1, i64));
  nodes.push_back({Sort{keys, false}, keys.shape, stores.finish(), node.origins});

  // Unless a point reads what the one before it left, the last of a run is the only one that matters.
  const int output = node.writes()[0];
  const bool combines = std::ranges::any_of(
      node.epilogue.code, [&](const Instruction& step) { return step.op == Op::load && step.source == output; });
  const Expr length = node.domain.back();
  node.domain.back() = combines ? length : 1;
  node.domain.insert(node.domain.begin(), length);
  const Index axes = axes_of(node.domain);
  Index point = part_of(axes, 1, axes.size());

  FormulaWriter writer;
  const auto entry = [&](int list, Expr place) {
    Index index = point;
    for (size_t axis = 0; axis < index.size(); ++axis) index[axis] = keys.shape[axis] == 1 ? 0 : index[axis];
    index.back() = place;
    return writer.load(list, i64, index, {{place, length}});
  };
  const auto is_in_run = [&](Expr place) {
    return writer.inside({{place, length}}) & equal(entry(sorted, place), entry(sorted, axes[0]));
  };
  const Expr place = axes[0] + axes.back();
  const Scalar is_idle = combines ? is_in_run(axes[0] - 1) | !is_in_run(place) : is_in_run(axes[0] + 1);
  const Guards works{{writer.bound(is_idle, 2), 1}};
  point.back() = writer.bound(entry(order, place), length);
  writer.splice(node.epilogue, &point, works);
  node.epilogue = writer.finish();
  node.as<Update>()->ends_early = combines;
  nodes.push_back(std::move(node));
}

}  // namespace

void sort_updates(Graph& graph, const Target& target) {
  expand_nodes(graph, [&](Node& node, std::vector<Node>& nodes) {
    if (is_worth_sorting(graph, target, node)) sort_update(graph, std::move(node), nodes);
  });
}

}  // namespace marquet::core
