// Exporters order and group GELU's factors in many ways, so a result is multiplied out before it is compared. The
// model's own coefficients are kept, so a function that is merely close to GELU keeps its values.

#include <map>

#include "passes/passes.hpp"
#include "passes/rewriting.hpp"
#include "passes/tracer.hpp"

namespace marquet::core {
namespace {

// Coefficients by the powers of x and of the gate.
using Terms = std::map<std::pair<int, int>, double>;

// Writes a scalar as a polynomial in x and one erf or tanh, the gate.
class Expansion {
 public:
  Expansion(Tracer& tracer, Scalar x) : tracer_(tracer), x_(x) {}

  std::optional<Terms> of(Scalar value) {
    if (++steps_ > most_steps) return {};
    if (tracer_.same(value, x_)) return Terms{{{1, 0}, 1}};
    if (const std::optional<double> number = tracer_.number(value)) return Terms{{{0, 0}, *number}};
    value = tracer_.origin(value);
    const Op op = tracer_[value].op;
    if (op == Op::erf || op == Op::tanh) {
      if (!gate) gate = value;
      return tracer_.same(*gate, value) ? std::optional(Terms{{{0, 1}, 1}}) : std::nullopt;
    }
    if (op != Op::add && op != Op::multiply && op != Op::divide) return {};
    const auto [first, second] = *tracer_.arguments(value, op);
    std::optional<Terms> left = of(first), right = left ? of(second) : std::nullopt;
    if (!right) return {};
    if (op == Op::add) {
      for (const auto& [powers, coefficient] : *right) (*left)[powers] += coefficient;
      return left;
    }
    if (op == Op::divide) {
      if (!tracer_.number(second)) return {};
      right->begin()->second = 1 / right->begin()->second;
    }
    Terms product;
    for (const auto& [a, p] : *left) {
      for (const auto& [b, q] : *right) product[{a.first + b.first, a.second + b.second}] += p * q;
    }
    return product;
  }

  std::optional<Scalar> gate;

 private:
  static constexpr int most_steps = 32;

  Tracer& tracer_;
  Scalar x_;
  int steps_ = 0;
};

// The result in the form of ops/functions.cpp, which back ends know, if it is half * x * (1 + gate(x)).
std::optional<Scalar> as_gelu_of(Tracer& tracer, Scalar result, Scalar x) {
  Expansion expansion(tracer, x);
  std::optional<Terms> outer = expansion.of(result);
  const double half = outer ? (*outer)[{1, 0}] : 0;
  if (outer != Terms{{{1, 0}, half}, {{1, 1}, half}}) return {};
  const Op gate = tracer[*expansion.gate].op;
  std::optional<Terms> inner = expansion.of(tracer.arguments(*expansion.gate, gate)->first);
  if (!inner) return {};
  const double slope = (*inner)[{1, 0}];
  if (gate == Op::erf)
    return inner->size() == 1 ? std::optional(x * half * (apply(Op::erf, x * slope) + 1)) : std::nullopt;
  const double curve = (*inner)[{3, 0}];
  if (inner->size() != 2 || half != 0.5 || curve == 0) return {};
  return x * apply(Op::sigmoid, x * (x * x * (2 * curve) + 2 * slope));
}

// x is one of the factors of the result, or a factor of one.
std::optional<Scalar> as_gelu(Tracer& tracer, Scalar result, Scalar product, int depth) {
  auto factors = tracer.arguments(product, Op::multiply);
  if (!factors) factors = tracer.arguments(product, Op::divide);
  if (!factors) return {};
  for (const Scalar x : {factors->first, factors->second}) {
    if (tracer.number(x)) continue;
    std::optional<Scalar> found = as_gelu_of(tracer, result, x);
    if (!found && depth > 1) found = as_gelu(tracer, result, x, depth - 1);
    if (found) return found;
  }
  return {};
}

}  // namespace

void recognize_gelu(Graph& graph, const Target& /*target*/) {
  const std::vector<int> writers = graph.writers();
  // Last first, so that each node is matched against its inputs as they were written.
  for (size_t position = graph.nodes.size(); position-- > 0;) {
    Node& node = graph.nodes[position];
    const std::optional<Operand> map = as_operand(graph, node);
    if (!map || !is_float(map->type()) || map->formula.arithmetic() == 0) continue;
    Tracer tracer(graph, writers);
    const Scalar result = tracer.splice(map->formula, nullptr)[0];
    const std::optional<Scalar> gelu = as_gelu(tracer, result, result, 2);
    if (!gelu) continue;
    Node replacement = map_node({node.domain, tracer.finish(*gelu)}, node.writes()[0], {});
    replacement.origins = tracer.origins_replaced(node, replacement);
    node = std::move(replacement);
  }
}

}  // namespace marquet::core
