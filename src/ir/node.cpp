#include "ir/node.hpp"

#include <algorithm>
#include <cmath>

#include "ir/scalar.hpp"

namespace marquet::core {
namespace {

void add_once(std::vector<int>& list, int source) {
  if (std::ranges::count(list, source) == 0) list.push_back(source);
}

}  // namespace

std::vector<Operand*> Node::operands() {
  if (auto* reduce = as<Reduce>()) return {&reduce->input};
  if (auto* normalize = as<Normalize>()) return {&normalize->input};
  if (auto* contraction = as<Contraction>()) {
    if (!contraction->normalize) return {&contraction->input, &contraction->weights};
    return {&contraction->input, &contraction->weights, &contraction->normalize->input};
  }
  if (auto* attention = as<Attention>())
    return {&attention->query, &attention->key, &attention->value, &attention->score};
  if (auto* scan = as<Scan>()) return {&scan->input};
  if (auto* sort = as<Sort>()) return {&sort->input};
  return {};
}

std::vector<const Operand*> Node::operands() const {
  const std::vector<Operand*> all = const_cast<Node*>(this)->operands();
  return {all.begin(), all.end()};
}

std::vector<Formula*> Node::formulas() {
  std::vector<Formula*> all;
  for (Operand* operand : operands()) all.push_back(&operand->formula);
  all.push_back(&epilogue);
  return all;
}

std::vector<const Formula*> Node::formulas() const {
  const std::vector<Formula*> all = const_cast<Node*>(this)->formulas();
  return {all.begin(), all.end()};
}

std::vector<Expr> Node::expressions() const {
  std::vector<Expr> all = domain;
  if (const auto* custom = as<Custom>()) all = joined(all, custom->sizes);
  for (const Operand* operand : operands()) all = joined(all, operand->shape);
  for (const Formula* formula : formulas()) {
    for (const Instruction& step : formula->code) {
      all.insert(all.end(), step.index.begin(), step.index.end());
      for (const Guard& guard : step.guards) all.insert(all.end(), {guard.position, guard.extent});
    }
  }
  return all;
}

std::vector<int> Node::reads() const {
  std::vector<int> sources;
  if (const auto* concat = as<Concat>()) {
    // It may have thousands of parts.
    sources = concat->parts;
    std::ranges::sort(sources);
    sources.erase(std::ranges::unique(sources).begin(), sources.end());
  }
  if (const auto* custom = as<Custom>())
    std::ranges::for_each(custom->inputs, [&](int input) { add_once(sources, input); });
  if (const auto* update = as<Update>()) sources.push_back(update->base);
  // What an update reads of its own output is not something that it waits for.
  const std::vector<int> own = as<Update>() ? writes() : std::vector<int>();
  for (const Formula* formula : formulas()) {
    for (const Instruction& step : formula->code) {
      if (step.op == Op::load && std::ranges::count(own, step.source) == 0) add_once(sources, step.source);
    }
  }
  return sources;
}

std::vector<int> Node::writes() const {
  if (const auto* concat = as<Concat>()) return {concat->whole};
  if (const auto* custom = as<Custom>()) return custom->outputs;
  std::vector<int> sources;
  for (const Instruction& step : epilogue.code) {
    if (step.op == Op::store) add_once(sources, step.source);
  }
  return sources;
}

void Node::rename_sources(const std::function<int(int)>& rename) {
  const auto change = [&](int& source) { source = rename(source); };
  for (Formula* formula : formulas()) {
    for (Instruction& step : formula->code) {
      if (step.accesses_memory()) change(step.source);
    }
  }
  if (auto* update = as<Update>()) change(update->base);
  if (auto* concat = as<Concat>()) {
    std::ranges::for_each(concat->parts, change);
    change(concat->whole);
  }
  if (auto* custom = as<Custom>()) {
    std::ranges::for_each(custom->inputs, change);
    std::ranges::for_each(custom->outputs, change);
  }
}

std::string_view anchor_name(const Node& node) {
  constexpr std::string_view names[] = {"map",  "reduce", "normalize", "contraction", "attention",
                                        "scan", "sort",   "update",    "concat",      "custom"};
  static_assert(std::size(names) == std::variant_size_v<Anchor>);
  return names[node.anchor.index()];
}

std::string to_string(const Node& node) {
  std::string text =
      fmt::format("{} over {}, from {} to {}\n", anchor_name(node), node.domain, node.reads(), node.writes());
  for (const Operand* operand : node.operands())
    text += fmt::format("  operand {}\n{}", operand->shape, to_string(operand->formula));
  return text + "  epilogue\n" + to_string(node.epilogue);
}

Instruction identity_of(Op fold, Type type) {
  FormulaWriter writer;
  if (fold == Op::minimum) return writer[writer.real(type, INFINITY)];
  if (fold == Op::maximum) return writer[type == boolean ? writer.integer(type, 0) : writer.real(type, -INFINITY)];
  return writer[writer.integer(type, fold == Op::multiply ? 1 : fold == Op::bit_and ? -1 : 0)];
}

Node contraction_as_reduce(const Node& node) {
  const auto& contraction = std::get<Contraction>(node.anchor);
  const int spatial = contraction.spatial_rank();
  const Shape shape = joined(node.domain, part_of(contraction.weights.shape, 2, 3 + spatial));
  const Index at = axes_of(shape), window = part_of(at, node.domain.size(), at.size());
  Index input{at[0], at[1]};
  for (int n = 0; n < spatial; ++n)
    input.push_back(at[2 + n] * contraction.strides[n] + window[n] * contraction.dilations[n]);
  input.push_back(window.back());
  const Index weights = joined({at[0], at[2 + spatial]}, window);

  FormulaWriter writer;
  const Scalar left = cast(writer.splice(contraction.input.formula, &input)[0], contraction.result_type());
  const Scalar right = cast(writer.splice(contraction.weights.formula, &weights)[0], contraction.result_type());
  return {Reduce{{shape, writer.finish(left * right)}, {Op::add}}, node.domain, node.epilogue, node.origins};
}

}  // namespace marquet::core
