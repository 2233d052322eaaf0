#include "passes/innermost_axes.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace marquet::core {
namespace {

// Whether neighbours in memory belong to different rows, or the rows are too long to be held at once.
bool suits_statistics(const Graph& graph, const Target& target, const Node& node,
                      const std::vector<AxisChoice>& innermost) {
  const auto* normalize = node.as<Normalize>();
  const Instruction* load = normalize ? normalize->input.formula.only_load() : nullptr;
  if (!load || normalize->kind != Normalize::standardize || load->index.empty()) return false;
  const size_t kept = node.domain.size() - normalize->row_axes;
  const int64_t length = example_count(graph, part_of(node.domain, kept, node.domain.size()));
  // One kernel reads parts of cache lines, which pays only while launches cost more than bandwidth.
  const bool is_small = length <= target.longest_strided_row &&
                        (length < 256 || example_count(graph, node.domain) <= target.parallel_points * 256);
  return length > 16384 ||
         (!is_small && (load->index[innermost[load->source].axis].axes() & ((uint64_t{1} << kept) - 1)) != 0);
}

}  // namespace

void split_normalizations(Graph& graph, const Target& target) {
  const std::vector<AxisChoice> innermost = choose_innermost_axes(graph, {});
  expand_nodes(graph, [&](Node& node, std::vector<Node>& nodes) {
    if (!suits_statistics(graph, target, node, innermost)) return;
    const Normalize& normalize = *node.as<Normalize>();
    const Type type = normalize.input.type();
    const size_t kept = node.domain.size() - normalize.row_axes;
    const Shape rows = part_of(node.domain, 0, kept), row = part_of(node.domain, kept, node.domain.size());
    const Index row_index = axes_of(rows);
    const int mean = graph.add_value({type, rows}), gain = graph.add_value({type, rows});

    // Summing distances from one of the row's own elements keeps a large mean from cancelling the variance. The
    // element is taken well inside the row, since borders are often unlike the rest.
    const Index sample = joined(row_index, unflatten(product(row) * 5 / 11, row));
    FormulaWriter terms;
    const Scalar element = terms.splice(normalize.input.formula, nullptr)[0];
    const Scalar distance = element - terms.splice(normalize.input.formula, &sample)[0];
    FormulaWriter statistics;
    const Scalar count = cast(statistics.position(product(row)), type), shift = statistics.result(0, type) / count;
    const Scalar variance = maximum(statistics.result(1, type) / count - shift * shift, 0);
    statistics.store(mean, row_index, statistics.splice(normalize.input.formula, &sample)[0] + shift);
    statistics.store(gain, row_index, 1 / apply(Op::sqrt, variance + normalize.epsilon));
    nodes.push_back({Reduce{{node.domain, terms.finish(std::array{distance, distance * distance})}, {Op::add, Op::add}},
                     rows, statistics.finish(), node.origins});

    const Formula map =
        rewritten(node.epilogue, [&](FormulaWriter& writer, const Instruction& step) -> std::optional<Scalar> {
          if (step.op != Op::result) return {};
          const Scalar value = writer.splice(normalize.input.formula, nullptr)[0];
          const Scalar centred = value - writer.load(mean, type, row_index);
          return centred * writer.load(gain, type, row_index);
        });
    nodes.push_back({Map{}, node.domain, map, node.origins});
  });
}

}  // namespace marquet::core
