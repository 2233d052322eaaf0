#include "plan/plan.hpp"

#include <algorithm>

#include "ir/loops.hpp"
#include "ir/scalar.hpp"
#include "passes/innermost_axes.hpp"
#include "plan/optimize.hpp"
#include "plan/sub_tensors.hpp"

namespace marquet::core {
namespace {

// Kernel::after is only drawn. It keeps the latest, since a chain of concats would list all before each.
constexpr size_t longest_after = 256;

// Turns values into buffers, and nodes into kernels.
class Planner {
 public:
  Planner(Graph& graph, const Target& target, const PlanOptions& options)
      : graph_(graph),
        target_(target),
        precision_(options.precision),
        sub_tensors_(place_sub_tensors(graph, options.optimize && target.optimizes)),
        innermost_(choose_innermost_axes(graph, sub_tensors_.roots)),
        placements_(graph.values.size(), -1),
        producers_(graph.values.size()) {
    for (size_t value = 0; value < graph.values.size(); ++value) {
      Value& root = graph.values[sub_tensors_.roots[value]];
      root.narrowed |= graph.values[value].narrowed && !root.arrangement;
    }
  }

  Plan run() {
    add_ports(graph_.inputs, Buffer::input);
    add_ports(graph_.outputs, Buffer::output);
    for (Node& node : graph_.nodes) {
      std::vector<int> after;
      for (const int value : node.reads())
        after.insert(after.end(), producers_[value].begin(), producers_[value].end());
      std::ranges::sort(after);
      after.erase(std::ranges::unique(after).begin(), after.end());
      if (after.size() > longest_after) after.erase(after.begin(), after.end() - longest_after);
      for (const int value : node.writes())
        producers_[value] = node.as<Concat>() ? after : std::vector{static_cast<int>(plan_.kernels.size())};
      if (const auto* concat = node.as<Concat>()) {
        placement_of(concat->whole);
      } else {
        add_kernel(std::move(node), std::move(after));
      }
    }
    plan_.origins = std::move(graph_.origins);
    plan_.sizes = std::move(graph_.sizes);
    return std::move(plan_);
  }

 private:
  void add_ports(const std::vector<int>& values, Buffer::Role role) {
    for (int port = 0; port < std::ssize(values); ++port) {
      const int number = placement_of(values[port]).buffer;
      plan_.buffers[number].role = role;
      plan_.buffers[number].port = port;
    }
  }

  Layout choose_layout(int number, Type type) const {
    const Value& value = graph_.values[number];
    if (!value.room.empty()) return Layout::of(value.room);
    if (value.arrangement || value.constant || value.shape.empty() || !target_.optimizes)
      return Layout::of(value.shape, value.arrangement.value_or(Arrangement{}));
    const auto [axis, multiplied] = innermost_[number];
    const int64_t alignment = std::max<int64_t>(1, target_.row_alignment_bytes / static_cast<int64_t>(size_of(type)));
    // Rows as short as a pixel's colours would be mostly padding.
    const bool is_short = value.shape[axis].is_constant() && 2 * value.shape[axis].constant() <= alignment;
    return Layout::with_innermost(value.shape, axis, multiplied && !is_short ? alignment : 1);
  }

  const Placement& placement_of(int number) {
    if (placements_[number] >= 0) return plan_.placements[placements_[number]];
    const Value& value = graph_.values[number];
    Placement placement;
    if (const int root = sub_tensors_.roots[number]; root != number) {
      placement = placement_of(root);
      for (size_t axis = 0; axis < value.shape.size(); ++axis)
        placement.layout.origin[axis] = placement.layout.origin[axis] + sub_tensors_.origins[number][axis];
    } else {
      const Type type = value.narrowed ? precision_ : storage_type(value.type);
      placement.layout = choose_layout(number, type);
      placement.buffer = static_cast<int>(plan_.buffers.size());
      plan_.buffers.push_back({.role = value.constant ? Buffer::constant : Buffer::temporary,
                               .type = type,
                               .elements = placement.layout.size,
                               .contents = value.constant.value_or(Array{}),
                               .narrowed = value.narrowed,
                               .has_gaps = placement.layout.size != product(value.shape)});
    }
    placements_[number] = static_cast<int>(plan_.placements.size());
    return plan_.placements.emplace_back(
        Placement{value.name, placement.buffer, value.shape, placement.layout, sub_tensors_.roots[number] != number});
  }

  std::string copy_reason(const Node& node) const {
    const std::vector<int> reads = node.reads(), writes = node.writes();
    if (!node.as<Map>() || node.epilogue.arithmetic() != 0 || reads.empty()) return "";
    if (sub_tensors_.copy_reasons.contains(writes[0])) return sub_tensors_.copy_reasons.at(writes[0]);
    if (graph_.values[reads[0]].type != graph_.values[writes[0]].type) return "";
    if (sub_tensors_.roots[writes[0]] != writes[0]) return "a part of a concat is a view of another tensor";
    return graph_.values[writes[0]].arrangement
               ? "an output, or a value with a format of its own, is a view of another tensor"
               : "a view is stored, not fused with its reader";
  }

  void add_kernel(Node node, std::vector<int> after) {
    Kernel kernel{.after = std::move(after), .copy_reason = copy_reason(node)};
    const auto argument_of = [&](int value) {
      const int buffer = placement_of(value).buffer;
      if (std::ranges::count(kernel.arguments, buffer) == 0) kernel.arguments.push_back(buffer);
      return static_cast<int>(std::ranges::find(kernel.arguments, buffer) - kernel.arguments.begin());
    };
    if (node.as<Custom>()) node.rename_sources(argument_of);
    if (auto* update = node.as<Update>()) update->base = argument_of(update->base);
    for (Formula* formula : node.formulas()) {
      *formula = rewritten(*formula, [&](FormulaWriter& writer, Instruction step) -> std::optional<Scalar> {
        if (!step.accesses_memory()) return {};
        step.index = {placement_of(step.source).layout.offset(step.index)};
        step.source = argument_of(step.source);
        return writer.add(std::move(step));
      });
    }
    if (target_.optimizes && (node.as<Map>() || node.as<Reduce>())) simplify_loops(node, graph_.sizes.examples());
    kernel.node = std::move(node);
    plan_.kernels.push_back(std::move(kernel));
  }

  Graph& graph_;
  const Target& target_;
  Type precision_;
  SubTensors sub_tensors_;
  std::vector<AxisChoice> innermost_;
  std::vector<int> placements_;              // By value.
  std::vector<std::vector<int>> producers_;  // By value: the kernels that write it.
  Plan plan_;
};

}  // namespace

Plan make_plan(Graph graph, const Target& target, const PlanOptions& options) {
  optimize(graph, target, options);
  return Planner(graph, target, options).run();
}

bool Plan::is_constant(const Kernel& kernel, const Operand& operand) const {
  const auto is_fixed = [&](const Instruction& step) {
    return step.op != Op::result && (step.op != Op::load || buffer_of(kernel, step.source).role == Buffer::constant);
  };
  return std::ranges::all_of(operand.formula.code, is_fixed) &&
         std::ranges::none_of(Node{Map{}, operand.shape, operand.formula}.expressions(), &Expr::uses_symbols);
}

Array Plan::constant(const Kernel& kernel, const Operand& operand, Type type) const {
  if (const Instruction* load = operand.formula.only_load(); load && load->guards.empty()) {
    const Buffer& buffer = buffer_of(kernel, load->source);
    if (buffer.type == type && load->index[0] == flatten(axes_of(operand.shape), operand.shape))
      return {type, evaluate(operand.shape, {}), buffer.contents.data};
  }
  const auto view_of = [&](int argument) {
    const Buffer& buffer = buffer_of(kernel, argument);
    return HostView{buffer.type, {buffer.elements.constant()}, buffer.contents.data.get()};
  };
  return evaluate(operand, type, view_of, {});
}

}  // namespace marquet::core
