// With a = (p - zp) * sp and b = (q - zq) * sq, the sum of a * b is
//   (sum(p * q) - zp * sum(q - zq) - zq * sum(p)) * sp * sq,
// so a product of dequantized tensors can multiply their codes, exactly, and leave the rest to its epilogue.

#include <algorithm>

#include "ops/convert.hpp"
#include "passes/passes.hpp"
#include "passes/rewriting.hpp"

namespace marquet::core {
namespace {

// An operand as (code - zero) * scale. A border holds the zero.
struct Codes {
  Formula code, scale;
  std::optional<Formula> zero;
  bool is_fp8;
};

// The load of a code of f8e4m3fn that a step decodes, or -1.
int fp8_in(const Graph& graph, const std::vector<Instruction>& steps, int step) {
  const auto load = std::ranges::find(steps, Op::load, &Instruction::op);
  if (load == steps.end() || graph.values[load->source].type != f8e4m3fn) return -1;
  // A writer shares equal instructions, so decoding again must arrive at the same one.
  const int code = static_cast<int>(load - steps.begin());
  FormulaWriter writer;
  const std::vector<Scalar> both = writer.splice({steps, {code, step}}, nullptr);
  return decode(both[0], f8e4m3fn).instruction() == both[1].instruction() ? code : -1;
}

uint64_t axes_in(const Formula& formula) {
  uint64_t axes = 0;
  for (const Expr position : formula.positions()) axes |= position.axes();
  return axes;
}

std::optional<Codes> codes_of(const Graph& graph, const std::vector<int>& writers, const Operand& operand) {
  const Instruction* load = operand.formula.only_load();
  if (!load || writers[load->source] < 0 || graph.values[load->source].type != f32) return {};
  const std::optional<Operand> definition = as_operand(graph, graph.nodes[writers[load->source]]);
  if (!definition || definition->formula.result().op != Op::multiply) return {};
  const std::vector<Instruction>& steps = definition->formula.code;
  const auto [level, scale, unused] = definition->formula.result().arguments;
  const bool has_zero = steps[level].op == Op::subtract;
  const auto byte_in = [&](int step) {
    const int source = steps[step].op == Op::cast ? steps[step].arguments[0] : -1;
    return source >= 0 && (steps[source].type == i8 || steps[source].type == u8) ? source : -1;
  };
  const int fp8 = fp8_in(graph, steps, level);
  const int code = fp8 >= 0 ? fp8 : byte_in(has_zero ? steps[level].arguments[0] : level);
  const int zero = has_zero ? byte_in(steps[level].arguments[1]) : code;
  if (code < 0 || zero < 0 || steps[code].op != Op::load || steps[zero].type != steps[code].type) return {};

  FormulaWriter writer;
  const auto part = [&](int step, const Guards& guards) {
    return writer.splice({steps, {step}}, &load->index, guards)[0];
  };
  const Scalar border = has_zero ? part(zero, {}) : 0.0;
  const Codes codes{writer.finish(select(writer.inside(load->guards), part(code, load->guards), border)),
                    writer.finish(part(scale, {})), has_zero ? std::optional(writer.finish(border)) : std::nullopt,
                    fp8 >= 0};
  // Only the first two axes are not summed over. Along a border, a parameter might not exist.
  const uint64_t varying = axes_in(codes.scale) | (has_zero ? axes_in(*codes.zero) : 0);
  const auto crosses = [&](const Guard& guard) { return (guard.position.axes() & varying) != 0; };
  if (varying > 0b11 || std::ranges::any_of(load->guards, crosses)) return {};
  return codes;
}

class Rewriter {
 public:
  Rewriter(Graph& graph, Node& node, std::vector<Node>& before)
      : graph_(graph), node_(node), before_(before), point_(axes_of(node.domain)), filter_{point_[0], point_.back()} {}

  void multiply(const Codes& input, const Codes& weights) {
    auto& contraction = std::get<Contraction>(node_.anchor);
    contraction.input.formula = input.code;
    contraction.weights.formula = weights.code;
    if (input.is_fp8) contraction.multiply = f8e4m3fn;
    Scalar sum = writer_.result(0, contraction.result_type());
    if (input.zero) sum = sum - tabulated(cast(at(*input.zero, point_), i32) * filter_sums(weights));
    if (weights.zero) sum = sum - cast(at(*weights.zero, filter_), i32) * window_sums();
    const Scalar result = cast(sum, f32) * tabulated(at(input.scale, point_) * at(weights.scale, filter_));
    writer_.splice(node_.epilogue, nullptr, {}, [&](const Instruction& step) {
      return step.op == Op::result ? std::optional(result) : std::nullopt;
    });
    node_.epilogue = writer_.finish();
  }

 private:
  Scalar at(const Formula& formula, const Index& index) { return writer_.splice(formula, &index)[0]; }

  // Adds a node that stores its anchor's sums, and loads them.
  Scalar sums_of(Node sums, const Index& index) {
    const int value = graph_.add_value({i32, sums.domain});
    FormulaWriter store;
    store.store(value, axes_of(sums.domain), store.result(0, i32));
    before_.push_back({std::move(sums.anchor), sums.domain, store.finish(), node_.origins});
    return writer_.load(value, i32, index);
  }

  Scalar filter_sums(const Codes& weights) {
    const Shape& shape = node_.as<Contraction>()->weights.shape;
    FormulaWriter terms;
    Scalar term = cast(terms.splice(weights.code, nullptr)[0], i32);
    if (weights.zero) term = term - cast(terms.splice(*weights.zero, nullptr)[0], i32);
    return sums_of({Reduce{{shape, terms.finish(term)}, {Op::add}}, part_of(shape, 0, 2)}, filter_);
  }

  Scalar window_sums() {
    Node ones = node_;
    Operand& weights = ones.as<Contraction>()->weights;
    FormulaWriter one;
    weights.formula = one.finish(one.integer(i8, 1));
    weights.shape[1] = ones.domain.back() = 1;
    return sums_of(contraction_as_reduce(ones), joined(part_of(point_, 0, point_.size() - 1), {0}));
  }

  // Moves a product of parameters to a node of its own, which folds if they are constant.
  Scalar tabulated(Scalar value) {
    const Formula formula = writer_.finish(value);
    Shape shape;
    Index index, positions(point_.size());
    for (int axis = 0; axis < std::ssize(point_); ++axis) {
      if ((axes_in(formula) >> axis & 1) == 0) continue;
      positions[axis] = Expr::axis(static_cast<int>(shape.size()), node_.domain[axis]);
      shape.push_back(node_.domain[axis]);
      index.push_back(point_[axis]);
    }
    const int table = graph_.add_value({value.type(), shape});
    before_.push_back(map_node({shape, substitute(formula, positions)}, table, node_.origins));
    return writer_.load(table, value.type(), index);
  }

  Graph& graph_;
  Node& node_;
  std::vector<Node>& before_;
  const Index point_, filter_;
  FormulaWriter writer_;
};

bool sums_fit(const Contraction& contraction) {
  const Expr depth = product(std::span(contraction.weights.shape).subspan(2));
  return depth.is_constant() && depth.constant() <= INT32_MAX / (255 * 255);
}

}  // namespace

void multiply_bytes(Graph& graph, const Target& target) {
  const std::vector<int> writers = graph.writers();
  std::vector<Node> nodes;
  for (Node node : graph.nodes) {
    const auto* contraction = node.as<Contraction>();
    if (contraction && sums_fit(*contraction)) {
      const std::optional<Codes> input = codes_of(graph, writers, contraction->input);
      const std::optional<Codes> weights = codes_of(graph, writers, contraction->weights);
      if (input && weights && input->is_fp8 == weights->is_fp8 && (!input->is_fp8 || target.multiplies_fp8)) {
        for (const int value : node.reads()) {
          if (writers[value] >= 0 && graph.nodes[writers[value]].as<Map>())
            add_origins(node, graph.nodes[writers[value]].origins);
        }
        Rewriter(graph, node, nodes).multiply(*input, *weights);
      }
    }
    nodes.push_back(std::move(node));
  }
  graph.nodes = std::move(nodes);
}

}  // namespace marquet::core
