#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace marquet::core {
namespace {

// One view that gives `views` end to end, if they show one tensor and differ only by a shift.
// Splitting and joining again, rolling, and gathering the corners of each patch are all of this kind.
std::optional<Operand> join(const Graph& graph, std::span<const Operand> views, int axis) {
  Shape shape = views[0].shape;
  shape[axis] = 0;
  for (const Operand& view : views) shape[axis] = shape[axis] + view.shape[axis];
  const Index point = axes_of(shape);
  const int source = views[0].formula.result().source;

  Index index, previous;
  Expr start = 0;
  for (const Operand& view : views) {
    Index shifted = point, own;
    shifted[axis] = point[axis] - start;
    for (const Expr position : view.formula.result().index) own.push_back(substitute(position, shifted));
    if (start == 0) index = previous = own;
    // A quotient rather than a comparison, so that it is seen not to change within a vector.
    const Expr has_begun = start == 0 ? 0 : (point[axis] + shape[axis] - start) / shape[axis];
    for (size_t n = 0; n < own.size(); ++n) {
      const Expr jump = own[n] - previous[n];
      if (jump.axes() != 0) return {};
      index[n] = index[n] + jump * has_begun;
    }
    previous = own;
    start = start + view.shape[axis];
  }
  FormulaWriter writer;
  return Operand{shape, writer.finish(writer.load(source, graph.values[source].type, index))};
}

}  // namespace

void rejoin_slices(Graph& graph, const Target& /*target*/) {
  std::unordered_map<int, Operand> views;
  std::vector<Node> nodes;
  for (Node& node : graph.nodes) {
    // A concat that has just become a view may be sliced again.
    for (Formula* formula : node.formulas()) {
      inline_loads(graph, *formula, [&](int value) { return views.contains(value) ? &views.at(value) : nullptr; });
    }
    if (auto* concat = node.as<Concat>()) {
      const Type type = graph.values[concat->whole].type;
      const auto source_of = [&](int part) {
        return views.contains(part) ? views.at(part).formula.result().source : -1;
      };
      std::vector<int> parts;
      std::optional<Operand> view;
      for (size_t first = 0, last = 0; first < concat->parts.size(); first = last) {
        std::vector<Operand> run;
        const int source = source_of(concat->parts[first]);
        for (; source >= 0 && last < concat->parts.size() && source_of(concat->parts[last]) == source; ++last)
          run.push_back(views.at(concat->parts[last]));
        view = run.empty() || run.size() > 8 ? std::nullopt : join(graph, run, concat->axis);
        last = std::max(last, first + 1);
        if (view && identical_value(graph, *view) >= 0) {
          parts.push_back(source);
        } else if (view && run.size() > 1) {
          parts.push_back(graph.add_value({type, view->shape}));
          nodes.push_back(map_node(*view, parts.back(), node.origins));
        } else {
          parts.insert(parts.end(), concat->parts.begin() + first, concat->parts.begin() + last);
        }
      }
      concat->parts = parts;
      if (parts.size() == 1) node = map_node(*view, concat->whole, node.origins);
    }
    if (const std::optional<Operand> operand = inlinable(graph, node)) {
      const Instruction* load = operand->formula.only_load();
      const int value = node.writes()[0];
      if (load && load->guards.empty() && graph.values[load->source].type == graph.values[value].type)
        views.emplace(value, *operand);
    }
    nodes.push_back(std::move(node));
  }
  graph.nodes = std::move(nodes);
}

}  // namespace marquet::core
