#include "passes/rewriting.hpp"

#include <algorithm>
#include <set>

namespace marquet::core {
namespace {

// Whether the scalar can only hold values of the narrow float type.
bool is_exact(const Graph& graph, Scalar scalar, Type type) {
  const Instruction& step = scalar.writer()[scalar];
  const auto argument = [&](int n) { return is_exact(graph, {scalar.writer(), step.arguments[n]}, type); };
  if (step.op == Op::load) return graph.values[step.source].type == type;
  if (step.op == Op::constant) return Array::of_reals(type, {}, {&step.real, 1}).reals()[0] == step.real;
  if (step.op == Op::select) return argument(1) && argument(2);
  return step.op == (type == f16 ? Op::round_f16 : Op::round_bf16);
}

// The bounds that an index takes positions from, and that `definition` would never look at, as when it broadcasts.
std::set<int> ignored_bounds(const Index& index, const Formula& definition) {
  std::set<int> bounds;
  if (std::ranges::none_of(index, &Expr::uses_data)) return bounds;
  const auto for_each_bound = [](Expr position, const auto& visit) {
    replace(position, [&](const Atom& atom) -> std::optional<Expr> {
      if (atom.kind == Atom::datum) visit(atom.number);
      return {};
    });
  };
  for (const Expr position : index) for_each_bound(position, [&](int bound) { bounds.insert(bound); });
  for (const Expr position : definition.positions()) {
    if (!position.uses_data()) for_each_bound(substitute(position, index), [&](int bound) { bounds.erase(bound); });
  }
  return bounds;
}

}  // namespace

void expand_nodes(Graph& graph, const std::function<void(Node& node, std::vector<Node>& nodes)>& expand) {
  std::vector<Node> nodes;
  for (Node& node : graph.nodes) {
    const size_t count = nodes.size();
    expand(node, nodes);
    if (nodes.size() == count) nodes.push_back(std::move(node));
  }
  graph.nodes = std::move(nodes);
}

Scalar as_stored(const Graph& graph, Scalar scalar, int value) {
  const Type type = graph.values[value].type;
  return (type == f16 || type == bf16) && !is_exact(graph, scalar, type) ? cast(scalar, type) : scalar;
}

void inline_loads(const Graph& graph, Formula& formula, const DefinitionOf& definition_of) {
  const auto is_defined = [&](const Instruction& step) { return step.op == Op::load && definition_of(step.source); };
  if (std::ranges::none_of(formula.code, is_defined)) return;
  formula = rewritten(formula, [&](FormulaWriter& writer, const Instruction& step) -> std::optional<Scalar> {
    if (!is_defined(step)) return {};
    const Formula& definition = definition_of(step.source)->formula;
    Scalar inner = writer.splice(definition, &step.index, step.guards)[0];
    // A bound is never negative. Asking keeps it in the formula, so that an index out of range is still an error.
    for (const int number : ignored_bounds(step.index, definition)) {
      const Scalar bound(writer, number);
      inner = select(bound < 0, cast(bound, inner.type()), inner);
    }
    return select(writer.inside(step.guards), as_stored(graph, inner, step.source), 0.0);
  });
}

std::optional<Operand> inlinable(const Graph& graph, const Node& node) {
  std::optional<Operand> operand = as_operand(graph, node);
  if (!operand || graph.values[node.epilogue.code.back().source].arrangement) return {};
  // Reshapes and transposes that do not cancel double an index each time.
  const auto is_long = [](Expr position) { return position.cost() > 1000; };
  if (std::ranges::any_of(operand->formula.positions(), is_long) || operand->formula.code.size() > longest_formula)
    return {};
  return operand;
}

int identical_value(const Graph& graph, const Operand& operand) {
  const Instruction* load = operand.formula.only_load();
  return load && operand == operand_of(graph, load->source) ? load->source : -1;
}

const Instruction* only_store(const Node& node) {
  return std::ranges::count(node.epilogue.code, Op::store, &Instruction::op) == 1 ? &node.epilogue.code.back()
                                                                                  : nullptr;
}

Formula stored_value(const Graph& graph, const Formula& epilogue, const Index* point) {
  FormulaWriter writer;
  std::optional<Scalar> stored;
  writer.splice(epilogue, point, {}, [&](const Instruction& step) {
    if (step.op == Op::store) stored = as_stored(graph, {writer, step.arguments[0]}, step.source);
    return stored;
  });
  return writer.finish(*stored);
}

Formula guarded_terms(const Formula& terms, const Index& point, const Guards& guards, const std::vector<Op>& folds) {
  FormulaWriter writer;
  std::vector<Scalar> results = writer.splice(terms, &point, guards);
  for (size_t n = 0; n < results.size(); ++n)
    results[n] = select(writer.inside(guards), results[n], writer.add(identity_of(folds[n], results[n].type())));
  return writer.finish(results);
}

bool is_in_order(const Graph& graph, const Instruction& access, const Shape& loops) {
  const Shape& shape = graph.values[access.source].shape;
  return access.guards.empty() && product(shape) == product(loops) &&
         flatten(access.index, shape) == flatten(axes_of(loops), loops);
}

bool is_product_of_one_row(const Node& node) {
  return node.as<Contraction>() && node.domain.size() == 3 && node.domain[0] == 1 && node.domain[1] == 1;
}

Node map_node(const Operand& operand, int value, std::vector<int> origins) {
  FormulaWriter writer;
  writer.store(value, axes_of(operand.shape), writer.splice(operand.formula, nullptr)[0]);
  return {Map{}, operand.shape, writer.finish(), std::move(origins)};
}

void add_origins(Node& node, const std::vector<int>& origins) {
  node.origins.insert(node.origins.end(), origins.begin(), origins.end());
  std::ranges::sort(node.origins);
  node.origins.erase(std::ranges::unique(node.origins).begin(), node.origins.end());
}

int64_t example_count(const Graph& graph, const Shape& shape) { return graph.sizes.example(product(shape)); }

}  // namespace marquet::core
