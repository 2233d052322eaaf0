#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace marquet::core {
namespace {

constexpr int64_t piece_length = 1024;

// Two more launches pay only for a long row, and only while rows are too few to fill the device.
bool is_worth_splitting(const Graph& graph, const Target& target, const Node& node) {
  if (!target.wants_short_rows || !node.as<Scan>()) return false;
  const int64_t length = graph.sizes.example(node.domain.back());
  return length > 8 * piece_length && example_count(graph, node.domain) / length * 32 < target.parallel_points;
}

// Totals the pieces, scans the totals, and starts each piece from the total of those before it.
void split(Graph& graph, const Node& node, std::vector<Node>& nodes) {
  const auto& [input, fold] = *node.as<Scan>();
  const Type type = input.type();
  Shape pieces = node.domain;
  pieces.back() = ceil_div(pieces.back(), piece_length);
  const Shape shape = joined(pieces, {piece_length});
  const Index piece = axes_of(pieces);
  Index point = piece, previous = piece;
  point.back() = piece.back() * piece_length + axes_of(shape).back();
  previous.back() = piece.back() - 1;
  const Guards inside{{point.back(), node.domain.back()}}, follows{{previous.back(), pieces.back()}};

  const Operand elements{shape, guarded_terms(input.formula, point, inside, {fold})};
  const auto add_node = [&](Anchor anchor) {
    const int value = graph.add_value({type, pieces});
    FormulaWriter writer;
    writer.store(value, piece, writer.result(0, type));
    nodes.push_back({std::move(anchor), pieces, writer.finish(), node.origins});
    return value;
  };
  const int totals = add_node(Reduce{elements, {fold}}), running = add_node(Scan{operand_of(graph, totals), fold});

  FormulaWriter writer;
  const Scalar before = select(writer.inside(follows), writer.load(running, type, previous, follows),
                               writer.add(identity_of(fold, type)));
  writer.splice(node.epilogue, &point, inside, [&](const Instruction& step) -> std::optional<Scalar> {
    if (step.op != Op::result) return {};
    return apply(fold, before, writer.result(0, type));
  });
  nodes.push_back({Scan{elements, fold}, shape, writer.finish(), node.origins});
}

}  // namespace

void split_scans(Graph& graph, const Target& target) {
  expand_nodes(graph, [&](Node& node, std::vector<Node>& nodes) {
    if (is_worth_splitting(graph, target, node)) split(graph, node, nodes);
  });
}

}  // namespace marquet::core
