#include "backends/cpu/steps/step.hpp"

#include <numeric>
#include <utility>

#include "ir/loops.hpp"
#include "ir/scalar.hpp"

namespace marquet::core::cpu {

bool Loading::is_constant(const Operand& operand) const {
  // The plan expects loads to name a kernel's arguments, where these name buffers.
  Kernel kernel;
  Operand renamed = operand;
  for (Instruction& step : renamed.formula.code) {
    if (step.op == Op::load) kernel.arguments.push_back(std::exchange(step.source, kernel.arguments.size()));
  }
  return plan.is_constant(kernel, renamed);
}

Step make_step(std::span<const Node> nodes, const Loading& loading) {
  if (std::optional<Step> step = separable_step(nodes, loading)) return std::move(*step);
  const Node& node = nodes.front();
  if (const auto* custom = node.as<Custom>()) fail("custom kernel {} can run only on a GPU back end", custom->function);
  const auto make = node.as<Contraction>() ? contraction_step
                    : node.as<Attention>() ? attention_step
                    : node.as<Reduce>()    ? reduce_step
                    : node.as<Normalize>() ? normalize_step
                    : node.as<Scan>()      ? scan_step
                    : node.as<Sort>()      ? sort_step
                    : node.as<Update>()    ? update_step
                                           : map_step;
  return make(node, loading);
}

int64_t tasks_for(int64_t points, const Binding& binding) {
  constexpr int64_t fewest_points = 4096, tasks_per_thread = 4;
  const int64_t threads = binding.threads, most = std::max<int64_t>(1, points / fewest_points);
  if (threads == 1) return 1;
  return most < threads ? most : std::clamp<int64_t>(most / threads / 4, 1, tasks_per_thread) * threads;
}

Node widened(Node node, const std::function<Type(Type)>& wide) {
  for (Operand* operand : node.operands()) {
    FormulaWriter writer;
    std::vector<Scalar> results = writer.splice(operand->formula, nullptr);
    for (Scalar& result : results) result = cast(result, wide(result.type()));
    operand->formula = writer.finish(results);
  }
  node.epilogue = rewritten(node.epilogue, [&](FormulaWriter& into, const Instruction& step) -> std::optional<Scalar> {
    if (step.op != Op::result) return {};
    return cast(into.result(step.source, wide(step.type)), step.type);
  });
  return node;
}

Type cell_type(Type type) { return is_float(type) ? f64 : type == u64 ? u64 : i64; }

Operand reordered(const Operand& operand, const std::vector<int>& order) {
  Shape shape;
  Index positions(order.size());
  for (const int axis : order) {
    positions[axis] = Expr::axis(static_cast<int>(shape.size()), operand.shape[axis]);
    shape.push_back(operand.shape[axis]);
  }
  return {shape, substitute(operand.formula, positions)};
}

Operand with_axis_moved(const Operand& operand, int from, int to) {
  if (from == to) return operand;
  std::vector<int> order(operand.shape.size());
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return reordered(operand, order);
}

Operand with_last_axes_joined(const Operand& operand, size_t count) {
  const size_t kept = operand.shape.size() - count;
  const Shape inner = part_of(operand.shape, kept, kept + count),
              shape = joined(part_of(operand.shape, 0, kept), {product(inner)});
  const Index axes = axes_of(shape);
  return {shape, substitute(operand.formula, joined(part_of(axes, 0, kept), unflatten(axes.back(), inner)))};
}

int64_t load_step(const Formula& formula, int axis, const Loading& loading) {
  int64_t largest = 0, step = 0;
  for (const Instruction& load : formula.code) {
    const int64_t size = load.op == Op::load ? loading.example(loading.plan.buffers[load.source].elements) : 0;
    if (size <= largest) continue;
    largest = size;
    step = step_along(load.index[0], axis, loading.example.symbols);
  }
  return step;
}

}  // namespace marquet::core::cpu
