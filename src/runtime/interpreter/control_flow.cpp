#include "runtime/interpreter/control_flow.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

#include "runtime/interpreter/execution.hpp"

namespace marquet::core::interpreter {
namespace {

using Contents = std::vector<Content>;

template <class T>
T attribute(const onnx::Node& node, std::string_view name, std::optional<T> otherwise = {}) {
  const auto found = node.attributes.find(name);
  if (found == node.attributes.end() && otherwise) return *otherwise;
  require(found != node.attributes.end() && std::holds_alternative<T>(found->second),
          "attribute \"{}\" is missing or of the wrong type", name);
  return std::get<T>(found->second);
}

// An attribute that has one integer for each scanned tensor, all 0 by default.
Integers per_tensor(const onnx::Node& node, std::string_view name, size_t count) {
  auto values = attribute<Integers>(node, name, Integers(count));
  require(values.size() == count, "attribute \"{}\" has {} entries, but needs {}", name, values.size(), count);
  return values;
}

const Held& tensor_in(const Content& content, std::string_view role) {
  require(kind_of(content) == Kind::tensor, "{} must be a tensor", role);
  return std::get<Held>(content);
}

int64_t number_in(const Content& content, Type type, std::string_view role) {
  const Held& tensor = tensor_in(content, role);
  require(tensor.type == type && element_count(tensor.shape) == 1, "{} must be one {}, but is {} {}", role, type,
          tensor.type, tensor.shape);
  return tensor.to_host().integers().front();
}

Held scalar(Type type, int64_t value) { return hold(Array::of_integers(type, {}, {&value, 1})); }

size_t checked_axis(int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  require(axis >= -count && axis < count, "axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + count : axis;
}

// Calls `copy` with each run of bytes that entry `position` along an axis has in the whole, and in the entry alone.
template <class Copy>
void for_each_run(const Array& whole, size_t axis, int64_t position, const Array& entry, const Copy& copy) {
  const size_t run = element_count(std::span(whole.shape).subspan(axis + 1)) * size_of(whole.type);
  for (size_t done = 0; done < entry.bytes(); done += run) {
    copy(whole.data.get() + done * whole.shape[axis] + position * run, entry.data.get() + done, run);
  }
}

// A tensor that is read one entry at a time.
class Slicer {
 public:
  Slicer(const Content& content, int64_t axis)
      : whole_(tensor_in(content, "a scanned input").to_host()), axis_(checked_axis(axis, whole_.shape.size())) {
    if (const auto& pattern = std::get<Held>(content).pattern)
      pattern_ = std::make_shared<Shape>(without_axis(*pattern));
  }

  int64_t count() const { return whole_.shape[axis_]; }

  Held operator[](int64_t position) const {
    const Array entry = Array::allocate(whole_.type, without_axis(whole_.shape));
    for_each_run(whole_, axis_, position, entry,
                 [](auto* whole, auto* part, size_t size) { std::memcpy(part, whole, size); });
    return {DeviceArray::of(entry), pattern_};
  }

 private:
  template <class List>
  List without_axis(List list) const {
    list.erase(list.begin() + static_cast<ptrdiff_t>(axis_));
    return list;
  }

  Array whole_;
  size_t axis_;
  std::shared_ptr<const Shape> pattern_;
};

// Gathers one tensor from each iteration, and joins them along a new axis.
class Stacker {
 public:
  Stacker(const onnx::Port& port, Execution& execution) : port_(&port), execution_(&execution) {}

  void add(const Content& content) {
    const Held& tensor = tensor_in(content, "a scan output");
    if (entries_.empty()) pattern_ = tensor.pattern;
    const Array& entry = entries_.emplace_back(tensor.to_host());
    require(entry.type == entries_.front().type && entry.shape == entries_.front().shape,
            "scan output \"{}\" was {} {} at first, but then {} {}", port_->name, entries_.front().type,
            entries_.front().shape, entry.type, entry.shape);
    execution_->gathered_bytes += cost_of(entry);
  }

  // Entries beyond those gathered are zeros.
  Held finish(int64_t axis = 0, bool is_reversed = false, int64_t least_count = 0) {
    if (is_reversed) std::ranges::reverse(entries_);
    const Array first = entries_.empty() ? as_declared() : entries_.front();
    const size_t place = checked_axis(axis, first.shape.size() + 1);
    Integers shape = first.shape;
    shape.insert(shape.begin() + static_cast<ptrdiff_t>(place), std::max<int64_t>(std::ssize(entries_), least_count));
    const Array whole = Array::allocate(first.type, shape);
    if (least_count > std::ssize(entries_)) std::memset(whole.data.get(), 0, whole.bytes());
    for (int64_t position = 0; position < std::ssize(entries_); ++position) {
      for_each_run(whole, place, position, entries_[position],
                   [](auto* to, auto* from, size_t size) { std::memcpy(to, from, size); });
      execution_->gathered_bytes -= cost_of(entries_[position]);
    }
    Held result = hold(whole);
    if (pattern_) {
      Shape pattern = *pattern_;
      pattern.insert(pattern.begin() + static_cast<ptrdiff_t>(place), Expr::symbol(0));
      result.pattern = std::make_shared<Shape>(std::move(pattern));
    }
    return result;
  }

 private:
  static int64_t cost_of(const Array& entry) { return static_cast<int64_t>(entry.bytes()) + 256; }

  // With no iteration, only the body's declaration tells the type and shape.
  Array as_declared() const {
    Array array{port_->type};
    for (const onnx::Dimension& dimension : port_->shape.value_or(std::vector<onnx::Dimension>())) {
      array.shape.push_back(std::max<int64_t>(dimension.extent, 0));
    }
    return array;
  }

  const onnx::Port* port_;
  Execution* execution_;
  std::vector<Array> entries_;
  std::shared_ptr<const Shape> pattern_;
};

// What Loop and Scan share: the body's first outputs are carried to the next iteration, and the others are stacked.
struct Recurrence {
  Recurrence(const Routine& routine, Contents initial, Execution& run)
      : body(routine), carried(std::move(initial)), execution(run) {
    const std::vector<onnx::Port>& ports = body.graph->outputs;
    require(ports.size() >= carried.size(), "its body has {} outputs, but needs at least {}", ports.size(),
            carried.size());
    for (const onnx::Port& port : std::span(ports).subspan(carried.size())) stacks.emplace_back(port, execution);
  }

  // The body takes `before`, the carried values, then `after`.
  void iterate(Contents before, Contents after) {
    std::ranges::move(carried, std::back_inserter(before));
    std::ranges::move(after, std::back_inserter(before));
    Contents results = execution.call(body, std::move(before));
    for (size_t number = 0; number < stacks.size(); ++number) stacks[number].add(results[carried.size() + number]);
    results.resize(carried.size());
    carried = std::move(results);
  }

  const Routine& body;
  Contents carried;
  Execution& execution;
  std::vector<Stacker> stacks;
};

Contents run_loop(const Step& step, Contents inputs, Execution& execution) {
  if (inputs.size() < 2) inputs.resize(2);
  const bool is_counted = kind_of(inputs[0]) != Kind::nothing, has_condition = kind_of(inputs[1]) != Kind::nothing;
  const int64_t count = is_counted ? number_in(inputs[0], i64, "the trip count") : std::numeric_limits<int64_t>::max();
  if (!has_condition) inputs[1] = scalar(boolean, 1);
  // The condition is the first of the carried values.
  Recurrence loop(step.bodies.front(), {inputs.begin() + 1, inputs.end()}, execution);
  for (int64_t iteration = 0; iteration < count; ++iteration) {
    if (has_condition && number_in(loop.carried.front(), boolean, "the condition") == 0) break;
    loop.iterate({scalar(i64, iteration)}, {});
  }
  Contents results(loop.carried.begin() + 1, loop.carried.end());
  for (Stacker& stack : loop.stacks) results.emplace_back(stack.finish());
  return results;
}

size_t scanned_count(const onnx::Node& node, size_t inputs) {
  const auto count = attribute<int64_t>(node, "num_scan_inputs");
  require(count >= 1 && static_cast<size_t>(count) <= inputs, "num_scan_inputs is {}, but must be from 1 to {}", count,
          inputs);
  return count;
}

// The last inputs are scanned, one for each direction. Only the first `length` entries are, if that is given.
Contents scan(const Step& step, Contents inputs, const Integers& directions, std::optional<int64_t> length,
              Execution& execution) {
  const size_t states = inputs.size() - directions.size();
  const Integers axes = per_tensor(*step.node, "scan_input_axes", directions.size());
  std::vector<Slicer> slicers;
  for (size_t number = 0; number < axes.size(); ++number) {
    const int64_t extent = slicers.emplace_back(inputs[states + number], axes[number]).count();
    require(extent == slicers.front().count(), "scanned inputs have lengths {} and {}, which must be equal",
            slicers.front().count(), extent);
  }
  const int64_t extent = slicers.front().count(), count = length.value_or(extent);
  require(count >= 0 && count <= extent, "a sequence length is {}, but must be from 0 to {}", count, extent);

  inputs.resize(states);
  Recurrence loop(step.bodies.front(), std::move(inputs), execution);
  for (int64_t iteration = 0; iteration < count; ++iteration) {
    Contents entries;
    for (size_t number = 0; number < slicers.size(); ++number) {
      entries.emplace_back(slicers[number][directions[number] != 0 ? count - 1 - iteration : iteration]);
    }
    loop.iterate({}, std::move(entries));
  }
  const Integers output_axes = per_tensor(*step.node, "scan_output_axes", loop.stacks.size());
  const Integers reversed = per_tensor(*step.node, "scan_output_directions", loop.stacks.size());
  for (size_t number = 0; number < loop.stacks.size(); ++number) {
    loop.carried.emplace_back(loop.stacks[number].finish(output_axes[number], reversed[number] != 0, extent));
  }
  return std::move(loop.carried);
}

// In opset 8 every tensor has a batch axis in front, and the first input gives each entry's length.
Contents run_batched_scan(const Step& step, const Contents& inputs, Execution& execution) {
  const Integers directions = per_tensor(*step.node, "directions", scanned_count(*step.node, inputs.size() - 1));
  std::vector<Slicer> batches;
  for (const Content& input : std::span(inputs).subspan(1)) batches.emplace_back(input, 0);
  std::optional<Slicer> lengths;
  if (kind_of(inputs.front()) != Kind::nothing) lengths.emplace(inputs.front(), 0);
  const int64_t count = lengths.value_or(batches.front()).count();
  for (const Slicer& batch : batches) {
    require(batch.count() == count, "inputs have batch sizes {} and {}, which must be equal", count, batch.count());
  }

  std::vector<Stacker> stacks;
  for (const onnx::Port& port : step.bodies.front().graph->outputs) stacks.emplace_back(port, execution);
  for (int64_t entry = 0; entry < count; ++entry) {
    Contents slices;
    for (const Slicer& batch : batches) slices.emplace_back(batch[entry]);
    const auto length = lengths ? std::optional(number_in((*lengths)[entry], i64, "a sequence length")) : std::nullopt;
    const Contents results = scan(step, std::move(slices), directions, length, execution);
    for (size_t number = 0; number < stacks.size(); ++number) stacks[number].add(results[number]);
  }
  Contents results;
  for (Stacker& stack : stacks) results.emplace_back(stack.finish());
  return results;
}

Contents run_sequence_map(const Step& step, const Contents& inputs, Execution& execution) {
  require(kind_of(inputs.front()) == Kind::sequence, "the first input must be a sequence");
  const size_t length = tensors_of(inputs.front()).size();
  Contents sequences(step.bodies.front().outputs.size(), std::vector<Held>());
  for (size_t position = 0; position < length; ++position) {
    Contents arguments;
    for (const Content& input : inputs) {
      const bool is_mapped = kind_of(input) == Kind::sequence;
      require(!is_mapped || tensors_of(input).size() == length, "sequences have lengths {} and {}, which must be equal",
              length, tensors_of(input).size());
      arguments.push_back(is_mapped ? Content(tensors_of(input)[position]) : input);
    }
    const Contents results = execution.call(step.bodies.front(), std::move(arguments));
    for (size_t number = 0; number < results.size(); ++number) {
      std::get<std::vector<Held>>(sequences[number]).push_back(tensor_in(results[number], "each output of its body"));
    }
  }
  return sequences;
}

}  // namespace

bool is_control_flow(const onnx::Node& node) {
  return node.domain.empty() && std::ranges::count(control_flow_operators, node.op_type) > 0;
}

std::vector<const onnx::Graph*> bodies_of(const onnx::Node& node) {
  if (!is_control_flow(node)) return {};
  require(!node.inputs.empty() || node.op_type == "Loop", "it needs at least one input");
  const auto body = [&](std::string_view name) {
    return attribute<std::shared_ptr<const onnx::Graph>>(node, name).get();
  };
  if (node.op_type != "If") return {body("body")};
  std::vector branches{body("then_branch"), body("else_branch")};
  require(branches[0]->inputs.empty() && branches[1]->inputs.empty(), "its branches must have no inputs");
  return branches;
}

std::vector<Content> run_control_flow(const Step& step, Execution& execution) {
  const onnx::Node& node = *step.node;
  Contents inputs;
  for (const int slot : step.inputs) inputs.push_back(execution.environment[slot]);
  if (node.op_type == "If") {
    return execution.call(step.bodies[number_in(inputs.front(), boolean, "the condition") != 0 ? 0 : 1], {});
  }
  if (node.op_type == "Loop") return run_loop(step, std::move(inputs), execution);
  if (node.op_type == "SequenceMap") return run_sequence_map(step, inputs, execution);
  if (node.opset < 9) return run_batched_scan(step, inputs, execution);
  const Integers directions = per_tensor(node, "scan_input_directions", scanned_count(node, inputs.size()));
  return scan(step, std::move(inputs), directions, {}, execution);
}

}  // namespace marquet::core::interpreter
