#include "runtime/interpreter/routine.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_set>
#include <utility>

#include "base/context.hpp"
#include "onnx/limits.hpp"
#include "onnx/order.hpp"
#include "runtime/interpreter/blocks.hpp"
#include "runtime/interpreter/control_flow.hpp"

namespace marquet::core::interpreter {
namespace {

void sort_unique(std::vector<int>& slots) {
  std::ranges::sort(slots);
  slots.erase(std::unique(slots.begin(), slots.end()), slots.end());
  std::erase(slots, -1);
}

// Drops the steps that no output needs, and notes where each slot is read for the last time.
void trim(Routine& routine, int first_own_slot) {
  std::unordered_set<int> needed(routine.outputs.begin(), routine.outputs.end());
  std::vector<Step> kept;
  for (auto step = routine.steps.rbegin(); step != routine.steps.rend(); ++step) {
    std::ranges::replace_if(
        step->outputs, [&](int slot) { return !needed.contains(slot); }, -1);
    if (std::ranges::all_of(step->outputs, [](int slot) { return slot < 0; })) continue;
    for (const int slot : step->reads) {
      if (needed.insert(slot).second && slot >= first_own_slot) step->dying.push_back(slot);
    }
    kept.push_back(std::move(*step));
  }
  std::ranges::reverse(kept);
  routine.steps = std::move(kept);
  std::ranges::copy_if(needed, std::back_inserter(routine.outer), [&](int slot) { return slot < first_own_slot; });
}

// Each step on the host ends a segment, so those that do not depend on each other are brought together. Work on
// constants waits for its first reader, which then sees how they were made.
void group_host_steps(std::vector<Step>& steps, const std::vector<Slot>& slots) {
  constexpr int constant = -1;
  std::unordered_map<int, int> ready;  // Device work happens in even phases, and host work in odd ones.
  std::vector<int> phases;
  for (const Step& step : steps) {
    int phase = constant;
    for (const int slot : step.reads) {
      const bool is_weight = kind_of(slots[slot].initial) != Kind::nothing;
      phase = std::max(phase, ready.try_emplace(slot, is_weight ? constant : 0).first->second);
    }
    if (step.runs_on_host) phase = std::max(phase, 0) | 1;
    if (!step.runs_on_host && phase != constant) phase += phase % 2;
    for (const int slot : step.outputs) ready[slot] = phase;
    phases.push_back(phase);
  }

  const int last_phase = (phases.empty() ? 0 : std::max(std::ranges::max(phases), 0));
  std::unordered_map<int, int> wanted;
  for (size_t position = steps.size(); position-- > 0;) {
    int& phase = phases[position];
    if (phase == constant) {
      phase = last_phase;
      for (const int slot : steps[position].outputs)
        phase = wanted.contains(slot) ? std::min(phase, wanted[slot]) : phase;
      phase &= ~1;
    }
    for (const int slot : steps[position].reads)
      wanted[slot] = std::min(wanted.try_emplace(slot, phase).first->second, phase);
  }

  std::vector<size_t> order(steps.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t position) { return phases[position]; });
  std::vector<Step> sorted;
  for (const size_t position : order) sorted.push_back(std::move(steps[position]));
  steps = std::move(sorted);
}

class Resolver {
 public:
  Resolver(std::vector<Slot>& slots, const Resolver* outer) : slots_(slots), outer_(outer) {}

  Routine resolve(const onnx::Graph& graph) {
    const int first_own_slot = static_cast<int>(slots_.size());
    routine_.graph = &graph;
    for (const auto& [name, array] : graph.initializers) slots_[define(name)].initial = hold_constant(array);
    for (const onnx::Port& port : graph.inputs) add_input(port, graph.initializers.contains(port.name));
    for (const onnx::Node& node : graph.nodes) {
      with_context([&] { return describe(node); }, [&] { add_step(node); });
    }
    for (const onnx::Port& port : graph.outputs) add_output(port);

    group_host_steps(routine_.steps, slots_);
    trim(routine_, first_own_slot);
    routine_.caches = std::make_unique<SegmentCache[]>(routine_.steps.size());
    return std::move(routine_);
  }

 private:
  int add_slot(Slot slot) {
    slots_.push_back(std::move(slot));
    return static_cast<int>(slots_.size()) - 1;
  }

  int define(const std::string& name) {
    const int slot = add_slot({name});
    require(names_.emplace(name, slot).second, "\"{}\" is defined twice", name);
    return slot;
  }

  int find(const std::string& name) const {
    if (const auto found = names_.find(name); found != names_.end()) return found->second;
    require(outer_ != nullptr, "nothing defines \"{}\": it is not an input, an initializer or a node's output", name);
    return outer_->find(name);
  }

  // A port with a format or padding gets a slot to itself, so that all others are plain. Fusion removes the copy.
  void add_copy(int from, int to) {
    static const onnx::Node identity{
        .op_type = "Identity", .inputs = {"x"}, .outputs = {"y"}, .opset = onnx::limits::newest_opset};
    routine_.steps.push_back({&identity, onnx::find_operator(identity), {from}, {to}, {}, {from}});
  }

  void add_input(const onnx::Port& port, bool has_default) {
    int slot = has_default ? find(port.name) : define(port.name);
    if (outer_ == nullptr && port.arrangement != Arrangement()) {
      require(!has_default, "input \"{}\" cannot have both a default and a format or padding", port.name);
      const int plain = std::exchange(slot, add_slot({.name = port.name, .arrangement = port.arrangement}));
      add_copy(slot, plain);
    }
    slots_[slot].is_input = true;
    routine_.inputs.push_back(slot);
  }

  void add_output(const onnx::Port& port) {
    int slot = with_context("output \"" + port.name + "\"", [&] { return find(port.name); });
    if (outer_ == nullptr && port.arrangement != Arrangement()) {
      const int plain = std::exchange(slot, add_slot({.name = port.name, .arrangement = port.arrangement}));
      add_copy(plain, slot);
    }
    if (outer_ == nullptr) slots_[slot].output = static_cast<int>(routine_.outputs.size());
    routine_.outputs.push_back(slot);
  }

  // Its result becomes the step's last input.
  void add_measurement(Step& step) {
    Step measurement{step.node,  step.op->measure.get(), step.inputs, {add_slot({display_name(*step.node)})}, {},
                     step.inputs};
    sort_unique(measurement.reads);
    step.inputs.push_back(measurement.outputs[0]);
    routine_.steps.push_back(std::move(measurement));
  }

  void add_step(const onnx::Node& node) {
    Step step{&node, is_control_flow(node) ? nullptr : onnx::find_operator(node)};
    for (const std::string& name : node.inputs) step.inputs.push_back(name.empty() ? -1 : find(name));
    if (step.op != nullptr && step.op->measure) add_measurement(step);
    step.reads = step.inputs;
    step.runs_on_host = step.op != nullptr ? !step.op->lower : node.op_type != "If";
    for (const onnx::Graph* graph : bodies_of(node)) {
      const Routine& body = step.bodies.emplace_back(Resolver(slots_, this).resolve(*graph));
      step.reads.insert(step.reads.end(), body.outer.begin(), body.outer.end());
      step.runs_on_host = step.runs_on_host || std::ranges::any_of(body.steps, &Step::runs_on_host);
    }
    if (const auto block = block_graph(node)) {
      step.bodies.emplace_back(Resolver(slots_, this).resolve(*block)).own_graph = block;
    }
    sort_unique(step.reads);
    for (const std::string& name : node.outputs) step.outputs.push_back(name.empty() ? -1 : define(name));
    routine_.steps.push_back(std::move(step));
  }

  std::vector<Slot>& slots_;
  const Resolver* outer_;
  std::unordered_map<std::string_view, int> names_;
  Routine routine_;
};

}  // namespace

Routine prepare(const onnx::Graph& graph, std::vector<Slot>& slots) { return Resolver(slots, nullptr).resolve(graph); }

const Content& Environment::operator[](int slot) const {
  static const Content nothing;
  if (slot < 0) return nothing;
  const auto found = contents_.find(slot);
  return found != contents_.end() ? found->second : slots_[slot].initial;
}

void Environment::set(int slot, Content content) {
  if (slot >= 0) contents_.insert_or_assign(slot, std::move(content));
}

Content Environment::take(int slot) {
  auto entry = contents_.extract(slot);
  if (entry.empty()) return slots_[slot].initial;
  return std::move(entry.mapped());
}

int64_t Environment::bytes() const {
  int64_t total = 0;
  for (const auto& [slot, content] : contents_) {
    for (const Held& tensor : tensors_of(content)) total += static_cast<int64_t>(tensor.buffer_bytes());
  }
  return total;
}

}  // namespace marquet::core::interpreter
