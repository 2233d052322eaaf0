#include "passes/tracer.hpp"

#include <set>

namespace marquet::core {

const Node* Tracer::producer(Scalar value) const {
  const Instruction& step = (*this)[value];
  if (step.op != Op::load || !step.guards.empty() || writers_[step.source] < 0) return nullptr;
  return &graph_.nodes[writers_[step.source]];
}

Scalar Tracer::origin(Scalar value) {
  // Patterns are shallow. Without a limit, each gather in a chain would be followed to the first.
  constexpr int deepest = 16;
  for (int depth = 0; depth < deepest; ++depth) {
    const Instruction step = (*this)[value];
    if (step.op == Op::round_f16 || step.op == Op::round_bf16) {
      value = {*this, step.arguments[0]};
      continue;
    }
    const Node* node = producer(value);
    const std::optional<Operand> definition = node ? as_operand(graph_, *node) : std::nullopt;
    if (!definition) return value;
    value = splice(definition->formula, &step.index)[0];
  }
  return value;
}

bool Tracer::same(Scalar left, Scalar right) {
  return left.instruction() == right.instruction() || origin(left).instruction() == origin(right).instruction();
}

std::optional<std::pair<Scalar, Scalar>> Tracer::arguments(Scalar value, Op op) {
  const Instruction& step = (*this)[origin(value)];
  if (step.op != op) return {};
  return std::pair(Scalar(*this, step.arguments[0]), Scalar(*this, step.arguments[arity(op) - 1]));
}

std::optional<double> Tracer::number(Scalar value) {
  const auto converted = arguments(value, Op::cast);
  const Instruction& step = (*this)[origin(converted ? converted->first : value)];
  if (step.op != Op::constant) return {};
  return is_float(step.type) ? step.real : static_cast<double>(step.integer);
}

std::vector<int> Tracer::origins_replaced(const Node& node, const Node& replacement) const {
  const std::vector<int> kept = replacement.reads();
  std::set<int> seen(kept.begin(), kept.end()), origins;
  for (std::vector<const Node*> open{&node}; !open.empty();) {
    const Node& next = *open.back();
    open.pop_back();
    origins.insert(next.origins.begin(), next.origins.end());
    for (const int value : next.reads()) {
      if (seen.insert(value).second && writers_[value] >= 0) open.push_back(&graph_.nodes[writers_[value]]);
    }
  }
  return {origins.begin(), origins.end()};
}

}  // namespace marquet::core
