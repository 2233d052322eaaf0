#include <numeric>

#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace marquet::core {

void share_equal_nodes(Graph& graph, const Target& /*target*/) {
  std::vector<int> replacement(graph.values.size());
  std::iota(replacement.begin(), replacement.end(), 0);
  // Each node with its output left blank, and that output.
  std::unordered_multimap<uint64_t, std::pair<Node, int>> seen;
  for (Node& node : graph.nodes) {
    node.rename_sources([&](int value) { return replacement[value]; });
    const std::vector<int> written = node.writes();
    if (written.size() != 1 || graph.values[written[0]].arrangement) continue;

    Node blank = node;
    blank.rename_sources([&](int value) { return value == written[0] ? -1 : value; });
    uint64_t key = 0;
    for (const Formula* formula : blank.formulas()) key = mix_hash(key, hash(*formula));
    for (const int value : node.reads()) key = mix_hash(key, value);
    for (auto [entry, end] = seen.equal_range(key); entry != end; ++entry) {
      const auto& [other, output] = entry->second;
      if (other.anchor != blank.anchor || other.domain != blank.domain || other.epilogue != blank.epilogue) continue;
      const Value &first = graph.values[output], &second = graph.values[written[0]];
      if (first.type == second.type && first.shape == second.shape) replacement[written[0]] = output;
    }
    if (replacement[written[0]] == written[0]) seen.emplace(key, std::pair(std::move(blank), written[0]));
  }
}

}  // namespace marquet::core
