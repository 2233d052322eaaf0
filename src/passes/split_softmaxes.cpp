#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace marquet::core {
namespace {

// Five launches pay only for very long rows, too few to fill the device.
bool is_worth_splitting(const Graph& graph, const Target& target, const Node& node) {
  const auto* softmax = node.as<Normalize>();
  if (!target.wants_short_rows || !softmax || softmax->kind > Normalize::log_softmax) return false;
  const int64_t rows = example_count(graph, part_of(node.domain, 0, node.domain.size() - softmax->row_axes));
  return example_count(graph, node.domain) / rows > (1 << 17) && rows * 32 < target.parallel_points;
}

void split(Graph& graph, const Node& node, std::vector<Node>& nodes) {
  const Normalize& softmax = *node.as<Normalize>();
  const Type type = softmax.input.type();
  const Shape rows = part_of(node.domain, 0, node.domain.size() - softmax.row_axes);
  const Index row = axes_of(rows);
  // Their own format keeps them from being narrowed.
  const Value statistic{.type = type, .shape = rows, .arrangement = Arrangement{}};
  const int peak = graph.add_value(statistic), scale = graph.add_value(statistic);
  const auto centred = [&](FormulaWriter& writer) {
    const Scalar element = writer.splice(softmax.input.formula, nullptr)[0];
    return element - writer.load(peak, type, row);
  };

  FormulaWriter peaks;
  peaks.store(peak, row, peaks.result(0, type));
  nodes.push_back({Reduce{softmax.input, {Op::maximum}}, rows, peaks.finish(), node.origins});

  // The largest elements are counted apart, so that a sum just above 1 keeps its logarithm.
  const bool is_log = softmax.kind == Normalize::log_softmax;
  FormulaWriter terms, scales;
  const Scalar distance = centred(terms), is_top = equal(distance, 0);
  const std::array parts{select(is_top, 0, apply(Op::exp, distance)), cast(is_top, type)};
  const Scalar others = scales.result(0, type), tops = scales.result(1, type);
  scales.store(scale, row, is_log ? apply(Op::log1p, others + (tops - 1)) : 1 / (others + tops));
  nodes.push_back(
      {Reduce{{node.domain, terms.finish(parts)}, {Op::add, Op::add}}, rows, scales.finish(), node.origins});

  const Formula map =
      rewritten(node.epilogue, [&](FormulaWriter& writer, const Instruction& step) -> std::optional<Scalar> {
        if (step.op != Op::result) return {};
        const Scalar shifted = centred(writer), factor = writer.load(scale, type, row);
        return is_log ? shifted - factor : apply(Op::exp, shifted) * factor;
      });
  nodes.push_back({Map{}, node.domain, map, node.origins});
}

}  // namespace

void split_softmaxes(Graph& graph, const Target& target) {
  expand_nodes(graph, [&](Node& node, std::vector<Node>& nodes) {
    if (is_worth_splitting(graph, target, node)) split(graph, node, nodes);
  });
}

}  // namespace marquet::core
