#include <algorithm>
#include <map>

#include "ir/loops.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace marquet::core {
namespace {

const Instruction* store_of(const Node& node, int value) {
  const auto found = std::ranges::find_if(
      node.epilogue.code, [&](const Instruction& step) { return step.op == Op::store && step.source == value; });
  return found == node.epilogue.code.end() ? nullptr : &*found;
}

// The point of `map` that reads what a point of `producer` stores, if the two pair off exactly.
std::optional<Index> matching_point(const Graph& graph, const Node& producer, const Node& map) {
  std::optional<Index> match;
  for (const Instruction& load : map.epilogue.code) {
    const Instruction* store = load.op == Op::load ? store_of(producer, load.source) : nullptr;
    if (!store) continue;
    if (!load.guards.empty() || !store->guards.empty()) return {};
    std::optional<Index> point = invert(map.domain, load.index, graph.values[load.source].shape);
    if (!point) return {};
    for (Expr& position : *point) position = substitute(position, store->index);
    if (match && *match != *point) return {};
    match = point;
  }
  return match;
}

// `is_last_reader` tells which of the producer's values need not be stored any more.
void append(const Graph& graph, Node& producer, const Node& map, const Index& point,
            const std::function<bool(int)>& is_last_reader) {
  FormulaWriter writer;
  std::map<int, Scalar> stored;
  writer.splice(producer.epilogue, nullptr, {}, [&](const Instruction& step) -> std::optional<Scalar> {
    if (step.op != Op::store) return {};
    const Scalar value(writer, step.arguments[0]);
    stored.emplace(step.source, value);
    return is_last_reader(step.source) ? std::optional(value) : std::nullopt;
  });
  writer.splice(map.epilogue, &point, {}, [&](const Instruction& step) -> std::optional<Scalar> {
    if (step.op != Op::load || !stored.contains(step.source)) return {};
    return as_stored(graph, stored.at(step.source), step.source);
  });
  producer.epilogue = writer.finish();
  add_origins(producer, map.origins);
}

}  // namespace

void fuse_epilogues(Graph& graph, const Target& /*target*/) {
  std::vector<int> writers = graph.writers(), reader_counts;
  for (const std::vector<int>& readers : graph.readers()) reader_counts.push_back(static_cast<int>(readers.size()));

  // Nodes will run in the order of these keys. A map goes right after the last anchor that it depends on, so that
  // one which the model happens to list late, such as a mask, is not taken for the producer of what reads it.
  std::vector<std::pair<int, int>> keys;
  std::vector<int> order;
  for (int n = 0; n < std::ssize(graph.nodes); ++n) {
    Node& node = graph.nodes[n];
    const std::vector<int> reads = node.reads();
    int last = -1;
    for (const int value : reads) {
      if (writers[value] >= 0 && (last < 0 || keys[writers[value]] > keys[last])) last = writers[value];
    }
    keys.emplace_back(!node.as<Map>() ? n : last < 0 ? -1 : keys[last].first, n);

    std::optional<Index> point;
    if (node.as<Map>() && last >= 0 && !graph.nodes[last].as<Update>() &&
        graph.nodes[last].epilogue.code.size() + node.epilogue.code.size() <= longest_formula) {
      point = matching_point(graph, graph.nodes[last], node);
    }
    if (!point) {
      order.push_back(n);
      continue;
    }
    for (const int value : reads) reader_counts[value] -= writers[value] == last ? 1 : 0;
    append(graph, graph.nodes[last], node, *point,
           [&](int value) { return reader_counts[value] == 0 && !graph.values[value].arrangement; });
    for (const int value : node.writes()) writers[value] = last;
  }

  std::ranges::sort(order, {}, [&](int n) { return keys[n]; });
  std::vector<Node> nodes;
  nodes.reserve(order.size());
  for (const int n : order) nodes.push_back(std::move(graph.nodes[n]));
  graph.nodes = std::move(nodes);
}

}  // namespace marquet::core
