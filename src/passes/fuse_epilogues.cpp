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

// The point of a map that reads what a point of its producer stores, and the conditions for there to be one.
struct Match {
  Index point;
  Guards guards = {};
  bool operator==(const Match&) const = default;
};

std::optional<Match> match_whole(const Node& map, const Instruction& load, const Instruction& store,
                                 const Shape& shape) {
  std::optional<Index> point = invert(map.domain, load.index, shape);
  if (!point) return {};
  for (Expr& position : *point) position = substitute(position, store.index);
  return Match{*point};
}

// For a map that reads one stretch of the value, such as the keys among a decoder's projections.
std::optional<Match> match_part(const Node& map, const Instruction& load, const Instruction& store,
                                const Shape& shape) {
  const Expr read = flatten(load.index, shape), count = product(map.domain);
  if (read.uses_data()) return {};
  const Expr start = substitute(read, Index(map.domain.size())), offset = flatten(store.index, shape) - start;
  std::optional<Index> point = invert(map.domain, {read - start}, {count});
  if (!point) return {};
  for (Expr& position : *point) position = substitute(position, {&offset, 1});
  return Match{*point, {{offset, count}}};
}

std::optional<Match> find_match(const Graph& graph, const Target& target, const Node& producer, const Node& map) {
  std::optional<Match> found;
  for (const Instruction& load : map.epilogue.code) {
    const Instruction* store = load.op == Op::load ? store_of(producer, load.source) : nullptr;
    if (!store) continue;
    if (!load.guards.empty() || !store->guards.empty()) return {};
    const Shape& shape = graph.values[load.source].shape;
    std::optional<Match> match = match_whole(map, load, *store, shape);
    // All points pay for the work of a part, which is cheaper than a launch only if they are few.
    if (!match && target.merges_siblings && is_product_of_one_row(producer))
      match = match_part(map, load, *store, shape);
    if (!match || (found && *found != *match)) return {};
    found = match;
  }
  return found;
}

// `is_last_reader` tells which of the producer's values need not be stored any more.
void append(const Graph& graph, Node& producer, const Node& map, const Match& match,
            const std::function<bool(int)>& is_last_reader) {
  FormulaWriter writer;
  std::map<int, Scalar> stored;
  writer.splice(producer.epilogue, nullptr, {}, [&](const Instruction& step) -> std::optional<Scalar> {
    if (step.op != Op::store) return {};
    const Scalar value(writer, step.arguments[0]);
    stored.emplace(step.source, value);
    return is_last_reader(step.source) ? std::optional(value) : std::nullopt;
  });
  writer.splice(map.epilogue, &match.point, match.guards, [&](const Instruction& step) -> std::optional<Scalar> {
    if (step.op != Op::load || !stored.contains(step.source)) return {};
    return as_stored(graph, stored.at(step.source), step.source);
  });
  producer.epilogue = writer.finish();
  add_origins(producer, map.origins);
}

}  // namespace

void fuse_epilogues(Graph& graph, const Target& target) {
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

    std::optional<Match> match;
    if (node.as<Map>() && last >= 0 && !graph.nodes[last].as<Update>() &&
        graph.nodes[last].epilogue.code.size() + node.epilogue.code.size() <= longest_formula) {
      match = find_match(graph, target, graph.nodes[last], node);
    }
    if (!match) {
      order.push_back(n);
      continue;
    }
    for (const int value : reads) reader_counts[value] -= writers[value] == last ? 1 : 0;
    append(graph, graph.nodes[last], node, *match,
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
