#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace marquet::core {
namespace {

// Each reader of a value is compared with every family, so their number must not grow with the graph.
constexpr size_t most_families = 16;

// The values in which siblings may differ: the weights, the constants of the epilogue, and last the output.
// Empty if the node cannot be merged.
std::vector<int> own_values(const Graph& graph, const Node& node, const std::vector<std::vector<int>>& readers) {
  const auto* contraction = node.as<Contraction>();
  if (!contraction || !contraction->weights.formula.only_load() || !only_store(node) ||
      contraction->weights.shape[1] == 1)
    return {};
  std::vector<int> values{contraction->weights.formula.result().source};
  for (const Instruction& step : node.epilogue.code) {
    if (step.op == Op::load) values.push_back(step.source);
  }
  if (!std::ranges::all_of(values, [&](int value) { return graph.values[value].constant.has_value(); })) return {};
  // The output becomes part of a larger value, which only loads can reach.
  const int output = only_store(node)->source;
  const auto loads_it = [&](int reader) {
    return !graph.nodes[reader].as<Concat>() && !graph.nodes[reader].as<Custom>() && !graph.nodes[reader].as<Update>();
  };
  if (graph.values[output].arrangement || !std::ranges::all_of(readers[output], loads_it)) return {};
  values.push_back(output);
  // One constant in two roles might stand for two in a sibling.
  return std::set(values.begin(), values.end()).size() == values.size() ? values : std::vector<int>();
}

struct Sibling {
  int node;
  std::vector<int> values;
};

bool are_alike(const Graph& graph, const Sibling& first, const Sibling& second) {
  const auto same_kind = [&](int a, int b) {
    return graph.values[a].type == graph.values[b].type && graph.values[a].shape == graph.values[b].shape;
  };
  if (!std::ranges::equal(first.values, second.values, same_kind)) return false;
  Node renamed = graph.nodes[second.node];
  renamed.rename_sources([&](int value) {
    const auto found = std::ranges::find(second.values, value);
    return found == second.values.end() ? value : first.values[found - second.values.begin()];
  });
  const Node& model = graph.nodes[first.node];
  return renamed.anchor == model.anchor && renamed.domain == model.domain && renamed.epilogue == model.epilogue;
}

// One value with a new first axis that counts the siblings.
int stack(Graph& graph, const std::vector<Sibling>& family, size_t which) {
  const Value& model = graph.values[family[0].values[which]];
  Value stacked{model.type, joined({std::ssize(family)}, model.shape)};
  if (model.constant) {
    stacked.constant = Array::allocate(model.type, evaluate(stacked.shape, {}));
    for (size_t n = 0; n < family.size(); ++n) {
      const Array& part = *graph.values[family[n].values[which]].constant;
      std::memcpy(stacked.constant->data.get() + n * part.bytes(), part.data.get(), part.bytes());
    }
  }
  return graph.add_value(std::move(stacked));
}

// Runs `formula` for the sibling that the position on `axis` falls in.
Formula widen(const Formula& formula, const Shape& shape, size_t axis, Expr own_extent,
              const std::map<int, int>& stacked) {
  Index point = axes_of(shape);
  const Expr sibling = point[axis] / own_extent;
  point[axis] = point[axis] % own_extent;
  FormulaWriter writer;
  const std::vector<Scalar> results =
      writer.splice(formula, &point, {}, [&](Instruction step) -> std::optional<Scalar> {
        if (!step.accesses_memory()) return {};
        step.source = stacked.at(step.source);
        step.index.insert(step.index.begin(), sibling);
        return writer.add(std::move(step));
      });
  return writer.finish(results);
}

void merge(Graph& graph, const std::vector<Sibling>& family, const std::vector<std::vector<int>>& readers) {
  std::map<int, int> stacked;
  for (size_t which = 0; which < family[0].values.size(); ++which)
    stacked[family[0].values[which]] = stack(graph, family, which);
  Node& node = graph.nodes[family[0].node];
  Operand& weights = node.as<Contraction>()->weights;
  const Expr outputs = node.domain.back();
  node.domain.back() = weights.shape[1] = outputs * std::ssize(family);
  weights.formula = widen(weights.formula, weights.shape, 1, outputs, stacked);
  node.epilogue = widen(node.epilogue, node.domain, node.domain.size() - 1, outputs, stacked);

  std::vector<int> origins;
  for (int64_t n = 0; n < std::ssize(family); ++n) {
    const int output = family[n].values.back();
    const Value& value = graph.values[output];
    FormulaWriter writer;
    const Operand part{value.shape, writer.finish(writer.load(stacked[family[0].values.back()], value.type,
                                                              joined({n}, axes_of(value.shape))))};
    for (const int reader : readers[output]) {
      for (Formula* formula : graph.nodes[reader].formulas())
        inline_loads(graph, *formula, [&](int source) { return source == output ? &part : nullptr; });
    }
    std::ranges::copy(graph.nodes[family[n].node].origins, std::back_inserter(origins));
  }
  add_origins(node, origins);
}

}  // namespace

void merge_siblings(Graph& graph, const Target& target) {
  if (!target.merges_siblings) return;
  const std::vector<std::vector<int>> readers = graph.readers();
  std::vector<bool> seen(graph.nodes.size());
  for (size_t value = 0; value < readers.size(); ++value) {
    if (graph.values[value].constant) continue;
    std::vector<std::vector<Sibling>> families;
    for (const int user : readers[value]) {
      if (seen[user]) continue;
      seen[user] = true;
      Sibling sibling{user, own_values(graph, graph.nodes[user], readers)};
      if (sibling.values.empty()) continue;
      const auto family =
          std::ranges::find_if(families, [&](const auto& members) { return are_alike(graph, members[0], sibling); });
      if (family == families.end() && families.size() == most_families) continue;
      (family == families.end() ? families.emplace_back() : *family).push_back(std::move(sibling));
    }
    for (const std::vector<Sibling>& family : families) {
      if (family.size() > 1) merge(graph, family, readers);
    }
  }
}

}  // namespace marquet::core
