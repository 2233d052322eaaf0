#include "ir/graph.hpp"

#include <algorithm>

#include "ir/scalar.hpp"

namespace marquet::core {

int Graph::add_value(Value value) {
  values.push_back(std::move(value));
  return static_cast<int>(values.size()) - 1;
}

std::vector<int> Graph::writers() const {
  std::vector<int> found(values.size(), -1);
  for (int n = 0; n < std::ssize(nodes); ++n) {
    for (const int value : nodes[n].writes()) found[value] = n;
  }
  return found;
}

std::vector<std::vector<int>> Graph::readers() const {
  std::vector<std::vector<int>> found(values.size());
  for (int n = 0; n < std::ssize(nodes); ++n) {
    for (const int value : nodes[n].reads()) found[value].push_back(n);
  }
  return found;
}

Operand operand_of(const Graph& graph, int value) {
  const Value& source = graph.values[value];
  FormulaWriter writer;
  return {source.shape, writer.finish(writer.load(value, source.type, axes_of(source.shape)))};
}

std::optional<Operand> as_operand(const Graph& graph, const Node& node) {
  const std::vector<Instruction>& code = node.epilogue.code;
  if (!node.as<Map>() || std::ranges::count(code, Op::store, &Instruction::op) != 1) return {};
  const Instruction& store = code.back();
  if (!store.guards.empty() || graph.values[store.source].shape != node.domain || store.index != axes_of(node.domain))
    return {};
  return Operand{node.domain, {{code.begin(), code.end() - 1}, {store.arguments[0]}}};
}

Node copy_node(const Graph& graph, int from, int to) {
  const Shape& shape = graph.values[to].shape;
  FormulaWriter writer;
  writer.store(to, axes_of(shape), writer.load(from, graph.values[from].type, axes_of(shape)));
  return {Map{}, shape, writer.finish()};
}

void verify(const Graph& graph) {
  std::vector<bool> ready(graph.values.size());
  for (size_t value = 0; value < ready.size(); ++value) ready[value] = graph.values[value].constant.has_value();
  for (const int input : graph.inputs) ready[input] = true;
  for (const Node& node : graph.nodes) {
    for (const int value : node.reads()) invariant(ready[value], "a value is read before it is written");
    for (const int value : node.writes()) {
      invariant(!ready[value], "a value is written twice");
      ready[value] = true;
    }
    for (const Formula* formula : node.formulas()) {
      for (const Instruction& step : formula->code) {
        if (!step.accesses_memory()) continue;
        const Value& value = graph.values[step.source];
        invariant(step.index.size() == value.shape.size(), "an access has the wrong rank");
        invariant(step.type == register_type(value.type), "an access has the wrong type");
      }
    }
  }
  for (const int output : graph.outputs) {
    invariant(ready[output] || product(graph.values[output].shape) == 0, "an output is never written");
  }
}

std::string to_string(const Graph& graph) {
  std::string text = fmt::format("inputs {}, outputs {}\n", graph.inputs, graph.outputs);
  for (const Node& node : graph.nodes) {
    for (const int value : node.writes())
      text += fmt::format("v{}: {} {}\n", value, graph.values[value].type, graph.values[value].shape);
    text += to_string(node);
  }
  return text;
}

}  // namespace marquet::core
