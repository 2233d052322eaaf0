#include "passes/innermost_axes.hpp"

#include <algorithm>

#include "ir/loops.hpp"

namespace marquet::core {
namespace {

// A contraction suffers far more from strided loads than from strided stores, and either more than a row does.
constexpr int multiplied_votes = 16, stored_votes = 6, row_votes = 1;

class Election {
 public:
  Election(const Graph& graph, const std::vector<int>& roots)
      : graph_(graph), roots_(roots), votes_(graph.values.size()) {}

  // The accesses of kind `op` in a formula would like loop axis `along` to be contiguous.
  void vote(const Formula& formula, Op op, int along, int votes) {
    for (const Instruction& step : formula.code) {
      if (step.op != op) continue;
      for (size_t axis = step.index.size(); axis-- > 0;) {
        if (step_along(step.index[axis], along, graph_.sizes.examples()) == 0) continue;
        std::vector<int>& tally = votes_[root(step.source)];
        tally.resize(step.index.size());
        tally[axis] += votes;
        break;
      }
    }
  }

  bool has_votes(int value) const { return !votes_[root(value)].empty(); }

  AxisChoice choice(int value) const {
    const Value& owner = graph_.values[root(value)];
    const std::vector<int>& tally = votes_[root(value)];
    if (owner.arrangement || owner.constant || tally.empty()) {
      const Layout layout = Layout::of(owner.shape, owner.arrangement.value_or(Arrangement{}));
      const auto is_long = [&](const Layout::Digit& digit) { return owner.shape[digit.axis] != 1; };
      const auto last = std::find_if(layout.digits.rbegin(), layout.digits.rend(), is_long);
      return {last == layout.digits.rend() ? static_cast<int>(owner.shape.size()) - 1 : last->axis, false};
    }
    const auto winner = std::max_element(tally.rbegin(), tally.rend());
    return {static_cast<int>(tally.rend() - winner) - 1, *winner >= multiplied_votes};
  }

  // Maps and reductions have no wish of their own: they keep the order of the first large value that they load.
  void pass_on(const Node& node) {
    const Formula& formula = *node.formulas().front();
    const int rank = static_cast<int>(node.domain.size());
    for (const Instruction& load : formula.code) {
      if (load.op != Op::load || load.index.empty() || graph_.values[load.source].constant) continue;
      if (graph_.sizes.example(product(graph_.values[load.source].shape)) * 16 <
          graph_.sizes.example(product(node.domain)))
        continue;
      for (int axis = rank - 1; axis >= 0; --axis) {
        if (step_along(load.index[choice(load.source).axis], axis, graph_.sizes.examples()) == 0) continue;
        vote(node.epilogue, Op::store, axis, row_votes);
        return;
      }
    }
  }

 private:
  int root(int value) const { return roots_.empty() ? value : roots_[value]; }

  const Graph& graph_;
  const std::vector<int>& roots_;
  std::vector<std::vector<int>> votes_;
};

}  // namespace

std::vector<AxisChoice> choose_innermost_axes(const Graph& graph, const std::vector<int>& roots) {
  Election election(graph, roots);
  for (const Node& node : graph.nodes) {
    const int last = static_cast<int>(node.domain.size()) - 1;
    if (const auto* contraction = node.as<Contraction>()) {
      // A depthwise convolution has one channel in each group, and works on many groups at once.
      const bool by_group = contraction->input.shape.back() == 1 && node.domain[0] != 1;
      election.vote(contraction->input.formula, Op::load, by_group ? 0 : last, multiplied_votes);
      election.vote(contraction->weights.formula, Op::load, last, multiplied_votes);
      election.vote(node.epilogue, Op::store, by_group && node.domain.back() == 1 ? 0 : last, stored_votes);
    } else if (const auto* attention = node.as<Attention>()) {
      election.vote(attention->query.formula, Op::load, 2, multiplied_votes);
      election.vote(attention->key.formula, Op::load, 2, multiplied_votes);
      election.vote(attention->value.formula, Op::load, 1, multiplied_votes);
      election.vote(node.epilogue, Op::store, 2, stored_votes);
    } else if (last >= 0 && (node.as<Normalize>() || node.as<Scan>() || node.as<Sort>())) {
      election.vote(node.operands()[0]->formula, Op::load, last, row_votes);
      election.vote(node.epilogue, Op::store, last, row_votes);
    }
  }
  for (const Node& node : graph.nodes) {
    if ((node.as<Map>() || node.as<Reduce>()) &&
        !std::ranges::all_of(node.writes(), [&](int value) { return election.has_votes(value); }))
      election.pass_on(node);
  }
  std::vector<AxisChoice> choices;
  choices.reserve(graph.values.size());
  for (int value = 0; value < std::ssize(graph.values); ++value) choices.push_back(election.choice(value));
  return choices;
}

}  // namespace marquet::core
