// What can be known of a tensor's contents while the graph is still being built.

#include <algorithm>
#include <set>

#include "ir/evaluate.hpp"
#include "ops/builder_state.hpp"

namespace marquet::core {
namespace {

// Shapes, pads and axes are short. Anything longer is data, and is not followed element by element.
constexpr int64_t longest_symbolic = 64;

// Thrown inside this file when integer expressions cannot stand for a computation.
struct NotSymbolic {};

void fix_symbols(Sizes& sizes, Expr value) {
  replace(value, [&](const Atom& atom) -> std::optional<Expr> {
    if (atom.kind == Atom::symbol) sizes.fix(to_expr(atom));
    return {};
  });
}

// `value` and what it is computed from, oldest first. It stops at the values for which `follow` gives no node.
std::set<int> ancestry(int value, const std::function<const Node*(int)>& follow) {
  std::set<int> found{value};
  for (std::vector<int> open{value}; !open.empty();) {
    const Node* node = follow(open.back());
    open.pop_back();
    for (const int source : node ? node->reads() : std::vector<int>()) {
      if (found.insert(source).second) open.push_back(source);
    }
  }
  return found;
}

// Runs integer formulas on expressions instead of numbers. Comparisons become assumptions.
class SymbolicEvaluator {
 public:
  using ElementOf = std::function<Expr(int value, const Index& index)>;
  SymbolicEvaluator(Sizes& sizes, ElementOf element_of) : sizes_(sizes), element_of_(std::move(element_of)) {}

  Expr run(const Formula& formula, const Index& point) {
    std::vector<Expr> registers;
    const auto here = [&](Expr position) {
      return replace(position, [&](const Atom& atom) -> std::optional<Expr> {
        if (atom.kind == Atom::symbol) return {};
        return atom.kind == Atom::axis ? point[atom.number] : registers[atom.number];
      });
    };
    for (const Instruction& step : formula.code) {
      if (is_float(step.type) || step.type == u64) throw NotSymbolic{};
      const bool holds = std::ranges::all_of(
          step.guards, [&](const Guard& guard) { return inside(here(guard.position), guard.extent); });
      const auto argument = [&](int n) { return n < arity(step.op) ? registers[step.arguments[n]] : 0; };
      Index index;
      for (const Expr position : step.index) index.push_back(here(position));
      const Expr value = !holds                ? 0
                         : step.op == Op::load ? element_of_(step.source, index)
                                               : compute(step, index, argument(0), argument(1), argument(2));
      if (step.type != i64 && step.op >= Op::cast && !fits(value, step.type)) throw NotSymbolic{};
      registers.push_back(value);
    }
    return registers[formula.results[0]];
  }

  Expr combine(Op op, Expr left, Expr right) {
    switch (op) {
      case Op::add:
        return left + right;
      case Op::subtract:
        return left - right;
      case Op::multiply:
        return left * right;
      case Op::minimum:
        return sizes_.less(right, left) ? right : left;
      case Op::maximum:
        return sizes_.less(left, right) ? right : left;
      case Op::equal:
        return int{sizes_.equal(left, right)};
      case Op::less:
        return int{sizes_.less(left, right)};
      case Op::less_equal:
        return int{!sizes_.less(right, left)};
      case Op::bit_and:
        return sizes_.fix(left) & sizes_.fix(right);
      case Op::bit_or:
        return sizes_.fix(left) | sizes_.fix(right);
      case Op::bit_xor:
        return sizes_.fix(left) ^ sizes_.fix(right);
      case Op::divide:
      case Op::remainder:
        if (!sizes_.less(0, right)) break;
        if (sizes_.less(left, 0)) return -combine(op, -left, right);
        return op == Op::divide ? left / right : left % right;
      default:
        break;
    }
    throw NotSymbolic{};
  }

 private:
  bool inside(Expr position, Expr extent) { return !sizes_.less(position, 0) && sizes_.less(position, extent); }

  bool fits(Expr value, Type type) {
    const int64_t count = type == boolean ? 2 : int64_t{1} << bit_width(type);
    return inside(value + (is_signed(type) ? count / 2 : 0), count);
  }

  Expr compute(const Instruction& step, const Index& index, Expr first, Expr second, Expr third) {
    switch (step.op) {
      case Op::constant:
        return step.integer;
      case Op::position:
        return index[0];
      case Op::inside:
        return 1;
      case Op::bound:
        if (!inside(first, index[0])) throw_if(Fault::index_out_of_range);
        return first;
      case Op::cast:
        return step.type == boolean ? int{!sizes_.equal(first, 0)} : first;
      case Op::negate:
        return -first;
      case Op::abs:
        return sizes_.less(first, 0) ? -first : first;
      case Op::select:
        return sizes_.equal(first, 0) ? third : second;
      default:
        return combine(step.op, first, second);
    }
  }

  Sizes& sizes_;
  ElementOf element_of_;
};

bool is_short(const Shape& shape) {
  return product(shape).is_constant() && product(shape).constant() <= longest_symbolic;
}

std::vector<Expr> symbolic_elements(Graph& graph, const Node& node, const SymbolicEvaluator::ElementOf& element_of) {
  SymbolicEvaluator evaluator(graph.sizes, element_of);
  const auto* concat = node.as<Concat>();
  const auto* reduce = node.as<Reduce>();
  const std::optional<Operand> map = as_operand(graph, node);
  if (!concat && !map && !(reduce && is_short(reduce->input.shape))) throw NotSymbolic{};

  std::vector<Expr> elements;
  const int64_t count = product(node.domain).constant();
  for (int64_t n = 0; n < count; ++n) {
    Index index = unflatten(n, node.domain);
    if (map) {
      elements.push_back(evaluator.run(map->formula, index));
    } else if (reduce) {
      const int64_t folded = product(reduce->input.shape).constant() / count;
      const auto term = [&](int64_t k) {
        return evaluator.run(reduce->input.formula, unflatten(n * folded + k, reduce->input.shape));
      };
      elements.push_back(term(0));
      for (int64_t k = 1; k < folded; ++k)
        elements.back() = evaluator.combine(reduce->folds[0], elements.back(), term(k));
    } else {
      const int* part = concat->parts.data();
      Expr& position = index[concat->axis];
      for (; !graph.sizes.less(position, graph.values[*part].shape[concat->axis]); ++part) {
        position = position - graph.values[*part].shape[concat->axis];
      }
      elements.push_back(element_of(*part, index));
    }
  }
  return elements;
}

}  // namespace

Array GraphBuilder::known(Tensor tensor) {
  Graph& graph = state_->graph;
  const std::set<int> values = ancestry(tensor.value(), [&](int value) {
    const State::Facts& facts = state_->facts[value];
    if (facts.known || facts.writer < 0) return static_cast<Node*>(nullptr);
    // What earlier operators compute from the inputs is theirs to compute, in a segment of its own.
    Node& node = graph.nodes[facts.writer];
    if (facts.uses_inputs && !node.origins.empty() && node.origins[0] + 1 != std::ssize(graph.origins))
      throw NotKnownYet{};
    return &node;
  });
  for (const int value : values) {
    State::Facts& facts = state_->facts[value];
    if (facts.known) continue;
    for (const Expr extent : facts.shape) sizes().fix(extent);
    if (graph.values[value].constant) {
      facts.known = graph.values[value].constant;
    } else if (facts.input >= 0) {
      if (!state_->contents[facts.input]) throw NotKnownYet{};
      facts.known = state_->input_uses.fixed[facts.input] = state_->contents[facts.input]();
    } else {
      const Node& node = graph.nodes[facts.writer];
      for (const Expr use : node.expressions()) fix_symbols(sizes(), use);
      const std::vector<Array> arrays = evaluate(graph, node, [&](int source) { return *state_->facts[source].known; });
      for (size_t n = 0; n < arrays.size(); ++n) state_->facts[node.writes()[n]].known = arrays[n];
    }
  }
  return *state_->facts[tensor.value()].known;
}

std::vector<Expr> GraphBuilder::known_integers(Tensor tensor) {
  require(!is_float(tensor.type()), "expected integers, but found a tensor of type {}", tensor.type());
  const auto is_followed = [&](int value) {
    const Tensor candidate(*this, value);
    return !is_constant(candidate) && !is_float(candidate.type()) && is_short(candidate.shape());
  };
  const auto elements_of = [&](int value) -> const std::vector<Expr>& {
    std::optional<std::vector<Expr>>& elements = state_->facts[value].known_integers;
    if (!elements) elements = to_shape(known({*this, value}).integers());
    return *elements;
  };
  const auto element_of = [&](int value, const Index& index) {
    return elements_of(value).at(sizes().fix(flatten(index, state_->facts[value].shape)));
  };

  const std::set<int> values = ancestry(tensor.value(), [&](int value) {
    const State::Facts& facts = state_->facts[value];
    return !facts.known_integers && facts.writer >= 0 && is_followed(value) ? &graph().nodes[facts.writer] : nullptr;
  });
  for (const int value : values) {
    State::Facts& facts = state_->facts[value];
    if (facts.known_integers || !is_followed(value)) continue;
    if (facts.input < 0) {
      try {
        facts.known_integers = symbolic_elements(state_->graph, graph().nodes[facts.writer], element_of);
      } catch (const NotSymbolic&) {
        elements_of(value);
      }
      continue;
    }
    if (!state_->contents[facts.input]) throw NotKnownYet{};
    std::vector<Expr> elements;
    for (const int64_t example : state_->contents[facts.input]().integers()) {
      state_->input_uses.symbols.push_back(
          {static_cast<int>(sizes().examples().size()), facts.input, std::ssize(elements)});
      elements.push_back(sizes().add_symbol(example));
    }
    facts.known_integers = std::move(elements);
  }
  return elements_of(tensor.value());
}

}  // namespace marquet::core
