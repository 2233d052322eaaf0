#pragma once

#include "ir/graph.hpp"
#include "ir/scalar.hpp"

namespace marquet::core {

// Follows what a node computes back through the maps that feed it. All of it is written for one point of that node,
// so two scalars are the same instruction exactly when they are the same function of the point.
class Tracer : public FormulaWriter {
 public:
  Tracer(const Graph& graph, const std::vector<int>& writers) : graph_(graph), writers_(writers) {}

  // The node that writes what a scalar loads, if it is a load without guards.
  const Node* producer(Scalar value) const;
  // The step that computes a scalar, behind any loads and roundings.
  Scalar origin(Scalar value);
  bool same(Scalar left, Scalar right);
  // The arguments of that step, if it is `op`. With one argument, both are that one.
  std::optional<std::pair<Scalar, Scalar>> arguments(Scalar value, Op op);
  std::optional<double> number(Scalar value);

  // The source operators of the nodes between `node` and what `replacement` reads, which it stands for.
  std::vector<int> origins_replaced(const Node& node, const Node& replacement) const;

 private:
  const Graph& graph_;
  const std::vector<int>& writers_;
};

}  // namespace marquet::core
