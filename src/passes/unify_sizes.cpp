// A model may name one length twice, as in the keys and the values of a cache. Once the graph assumes that two sizes
// are equal, one symbol serves for both, and later passes can tell that shapes match by comparing them.

#include <algorithm>

#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace marquet::core {
namespace {

class Unifier {
 public:
  explicit Unifier(const Sizes& sizes) {
    for (const Expr zero : sizes.zeros()) solve(unified(zero));
  }

  bool changes_nothing() const { return solutions_.empty(); }

  Expr unified(Expr value) const {
    return replace(value, [&](const Atom& atom) -> std::optional<Expr> {
      if (atom.kind == Atom::axis) return Expr::axis(atom.number, unified(atom.left));
      if (atom.kind == Atom::datum) return Expr::datum(atom.number, unified(atom.left));
      const auto found = solutions_.find(atom.number);
      return found == solutions_.end() ? std::nullopt : std::optional(unified(found->second));
    });
  }

  void unify(Shape& list) const {
    for (Expr& entry : list) entry = unified(entry);
  }

  void unify(Formula& formula) const {
    for (Instruction& step : formula.code) {
      unify(step.index);
      for (Guard& guard : step.guards) guard = {unified(guard.position), unified(guard.extent)};
    }
    // Some guards may now always hold.
    formula = rewritten(formula, [](FormulaWriter&, const Instruction&) { return std::nullopt; });
  }

 private:
  // Gives the latest symbol that it can in terms of the others. Like a symbol, the solution must be positive.
  void solve(Expr zero) {
    std::optional<std::pair<int, Expr>> best;
    for (const Term& term : zero.terms()) {
      const Atom& atom = *term.factors[0];
      if (term.factors.size() != 1 || atom.kind != Atom::symbol || std::abs(term.coefficient) != 1) continue;
      const Expr solution = to_expr(atom) - zero * term.coefficient;
      bool is_circular = false;
      replace(solution, [&](const Atom& other) {
        is_circular |= &other == &atom;
        return std::nullopt;
      });
      if (!is_circular && always_at_most(1, solution) && (!best || atom.number > best->first))
        best = {atom.number, solution};
    }
    if (best) solutions_.insert(*best);
  }

  std::unordered_map<int, Expr> solutions_;
};

}  // namespace

void unify_sizes(Graph& graph, const Target& target) {
  for (int symbol = 0; target.compiles_buckets && symbol < std::ssize(graph.sizes.examples()); ++symbol) {
    if (graph.sizes.examples()[symbol] == 1) graph.sizes.fix(Expr::symbol(symbol));
  }
  const Unifier unifier(graph.sizes);
  if (unifier.changes_nothing()) return;
  for (Value& value : graph.values) unifier.unify(value.shape);
  for (Node& node : graph.nodes) {
    unifier.unify(node.domain);
    for (Operand* operand : node.operands()) unifier.unify(operand->shape);
    for (Formula* formula : node.formulas()) unifier.unify(*formula);
  }
}

}  // namespace marquet::core
