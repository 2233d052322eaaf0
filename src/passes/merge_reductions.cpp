#include <algorithm>
#include <map>
#include <utility>

#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace marquet::core {
namespace {

void merge(Node& into, const Node& other) {
  Reduce& reduce = *into.as<Reduce>();
  const int fold = static_cast<int>(reduce.folds.size());
  reduce.folds.push_back(other.as<Reduce>()->folds[0]);
  reduce.input.formula.results.push_back(reduce.input.formula.results[0]);
  FormulaWriter writer;
  writer.splice(into.epilogue, nullptr);
  writer.splice(other.epilogue, nullptr, {}, [&](const Instruction& step) {
    return step.op == Op::result ? std::optional(writer.result(fold, step.type)) : std::nullopt;
  });
  into.epilogue = writer.finish();
  add_origins(into, other.origins);
}

}  // namespace

void merge_reductions(Graph& graph, const Target& /*target*/) {
  std::vector<Node> nodes;
  std::map<std::pair<uint64_t, std::vector<int>>, size_t> latest;
  for (Node& node : graph.nodes) {
    const auto* reduce = node.as<Reduce>();
    // An epilogue that loads nothing can run as early as the first reduction does.
    if (reduce && reduce->folds.size() == 1 &&
        std::ranges::count(node.epilogue.code, Op::load, &Instruction::op) == 0) {
      const auto [entry, is_new] = latest.try_emplace({hash(reduce->input.formula), node.reads()}, nodes.size());
      if (Node* first = is_new ? nullptr : &nodes[std::exchange(entry->second, nodes.size())];
          first && first->domain == node.domain && first->as<Reduce>()->input == reduce->input) {
        merge(*first, node);
        latest.erase(entry);
        continue;
      }
    }
    nodes.push_back(std::move(node));
  }
  graph.nodes = std::move(nodes);
}

}  // namespace marquet::core
