#include <algorithm>

#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace marquet::core {
namespace {

bool holds_codes(const Value& value) { return value.type != boolean && size_of(value.type) == 1; }

// The one load of a map that is not of a parameter, which is a constant or a single number.
const Instruction* data_load(const Graph& graph, const Formula& formula) {
  const auto loads_data = [&](const Instruction& step) {
    return step.op == Op::load && !graph.values[step.source].constant && product(graph.values[step.source].shape) != 1;
  };
  if (std::ranges::count_if(formula.code, loads_data) != 1) return nullptr;
  return &*std::ranges::find_if(formula.code, loads_data);
}

// Each reader that can dequantizes for itself. Fused with the producer instead, the wide numbers would be stored.
void widen_at_readers(Graph& graph) {
  std::vector<std::optional<Operand>> widened(graph.values.size());
  const std::vector<int> writers = graph.writers();
  for (Node& node : graph.nodes) {
    std::optional<Operand> own = inlinable(graph, node);
    if (node.as<Map>() || node.as<Reduce>()) {
      for (const int value : node.reads()) {
        if (widened[value]) add_origins(node, graph.nodes[writers[value]].origins);
      }
      for (Formula* formula : node.formulas()) {
        inline_loads(graph, *formula, [&](int value) { return widened[value] ? &*widened[value] : nullptr; });
      }
    }
    const Instruction* load = own && own->formula.arithmetic() <= 4 ? data_load(graph, own->formula) : nullptr;
    if (load && holds_codes(graph.values[load->source]) && is_float(own->type()))
      widened[node.writes()[0]] = std::move(own);
  }
}

// Turns the quantizing of a concat into a concat of quantized parts, which their producers can then write.
class ConcatNarrower {
 public:
  explicit ConcatNarrower(Graph& graph) : graph_(graph), writers_(graph.writers()), readers_(graph.readers()) {}

  std::vector<Node> run() {
    for (const Node& node : graph_.nodes) {
      const std::optional<Operand> map = inlinable(graph_, node);
      if (map && holds_codes(graph_.values[node.writes()[0]])) {
        add(*map, node.writes()[0], node.origins);
      } else {
        nodes_.push_back(node);
      }
    }
    return std::move(nodes_);
  }

 private:
  const Concat* private_concat(const Operand& map) const {
    const Instruction* load = data_load(graph_, map.formula);
    if (!load || writers_[load->source] < 0 || readers_[load->source].size() != 1) return nullptr;
    const Value& whole = graph_.values[load->source];
    const bool is_whole = load->guards.empty() && whole.shape == map.shape && load->index == axes_of(map.shape);
    return is_whole && size_of(whole.type) > 1 ? graph_.nodes[writers_[load->source]].as<Concat>() : nullptr;
  }

  void add(const Operand& map, int result, const std::vector<int>& origins) {
    const Concat* wide = private_concat(map);
    if (!wide) {
      nodes_.push_back(map_node(map, result, origins));
      return;
    }
    Concat narrow{{}, wide->axis, result};
    Expr start = 0;
    for (const int part : wide->parts) {
      const Shape shape = graph_.values[part].shape;
      Index point = axes_of(shape);
      point[wide->axis] = point[wide->axis] + start;
      start = start + shape[wide->axis];
      FormulaWriter writer;
      const auto from_part = [&](const Instruction& step) -> std::optional<Scalar> {
        if (step.op != Op::load || step.source != wide->whole) return {};
        return writer.load(part, step.type, axes_of(shape));
      };
      narrow.parts.push_back(graph_.add_value({graph_.values[result].type, shape}));
      add({shape, writer.finish(writer.splice(map.formula, &point, {}, from_part)[0])}, narrow.parts.back(), origins);
    }
    nodes_.push_back({std::move(narrow), map.shape, {}, graph_.nodes[writers_[wide->whole]].origins});
  }

  Graph& graph_;
  const std::vector<int> writers_;
  const std::vector<std::vector<int>> readers_;
  std::vector<Node> nodes_;
};

}  // namespace

void store_bytes(Graph& graph, const Target& /*target*/) {
  graph.nodes = ConcatNarrower(graph).run();
  widen_at_readers(graph);
}

}  // namespace marquet::core
