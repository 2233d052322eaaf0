#include "runtime/interpreter/execution.hpp"

#include <algorithm>
#include <cstring>

#include "base/context.hpp"
#include "onnx/order.hpp"
#include "plan/arena.hpp"
#include "runtime/interpreter/blocks.hpp"
#include "runtime/interpreter/control_flow.hpp"
#include "runtime/interpreter/sequences.hpp"

namespace marquet::core::interpreter {
namespace {

// Sizes, indices and conditions, which the host is likely to read next.
bool is_for_the_host(Type type, const Integers& shape) { return !is_float(type) && element_count(shape) <= 8; }

void fill_with_zeros(const DeviceArray& tensor) {
  const Array zeros = Array::allocate(tensor.type, tensor.shape);
  std::memset(zeros.data.get(), 0, zeros.bytes());
  tensor.copy_from(DeviceArray::of(zeros));
}

}  // namespace

void check_destination(const DeviceArray& given, Type type, const Integers& shape, const std::string& name) {
  require(given.type == type && given.shape == shape, "output \"{}\" is {} {}, but the tensor given for it is {} {}",
          name, type, shape, given.type, given.shape);
}

void Execution::check_progress() const {
  require(!options_.cancelled || !options_.cancelled(), "the run was cancelled");
  require(!options_.deadline || std::chrono::steady_clock::now() < *options_.deadline, "the run passed its deadline");
  if (compiler_.options().memory_limit > 0) compiler_.check_memory(environment.bytes() + gathered_bytes);
}

void Execution::run(const Routine& routine) {
  for (size_t position = 0; position < routine.steps.size();) {
    check_progress();
    const Step& step = routine.steps[position];
    const size_t next =
        step.runs_on_host || handles_sequence(step, environment) ? position : run_segment(routine, position);
    if (next == position) run_on_host(routine, position);
    position = std::max(next, position + 1);
  }
}

std::vector<Content> Execution::call(const Routine& body, std::vector<Content> arguments) {
  require(arguments.size() == body.inputs.size(), "its body has {} inputs, but must have {}", body.inputs.size(),
          arguments.size());
  for (size_t number = 0; number < arguments.size(); ++number) {
    // The next call will have other values.
    if (auto* tensor = std::get_if<Held>(&arguments[number])) tensor->is_constant = false;
    environment.set(body.inputs[number], std::move(arguments[number]));
  }
  if (body.steps.empty()) check_progress();
  run(body);
  std::vector<Content> results;
  for (auto slot = body.outputs.begin(); slot != body.outputs.end(); ++slot) {
    const bool is_needed = std::ranges::count(body.outer, *slot) + std::count(slot + 1, body.outputs.end(), *slot) > 0;
    results.push_back(is_needed ? environment[*slot] : environment.take(*slot));
  }
  return results;
}

std::vector<Content> Execution::call_host_operator(const Step& step) {
  if (!step.bodies.empty()) return run_in_blocks(step, *this);
  std::vector<Content> results;
  if (handles_sequence(step, environment)) {
    results.push_back(run_on_sequence(step, environment));
    return results;
  }
  std::vector<std::optional<Array>> inputs;
  for (const int slot : step.inputs) {
    const Content& content = environment[slot];
    require(kind_of(content) != Kind::sequence, "input {} is a sequence, but must be a tensor", inputs.size());
    const auto* tensor = std::get_if<Held>(&content);
    inputs.push_back(tensor != nullptr ? std::optional(tensor->to_host()) : std::nullopt);
  }
  for (Array& array : step.op->on_host(*step.node, inputs)) results.emplace_back(hold(std::move(array)));
  return results;
}

void Execution::run_on_host(const Routine& routine, size_t position) {
  const Step& step = routine.steps[position];
  routine.caches[position].last_run_on_host.store(number_, std::memory_order_relaxed);
  with_context([&] { return describe(*step.node); },
               [&] {
                 std::vector<Content> results =
                     step.op != nullptr ? call_host_operator(step) : run_control_flow(step, *this);
                 for (size_t number = 0; number < step.outputs.size(); ++number) {
                   if (step.outputs[number] < 0) continue;
                   require(number < results.size(), "it lists {} outputs, but gives only {}", step.outputs.size(),
                           results.size());
                   environment.set(step.outputs[number], std::move(results[number]));
                 }
               });
  for (const int slot : step.dying) environment.erase(slot);
}

size_t Execution::run_segment(const Routine& routine, size_t position) {
  std::vector<Held> outputs;
  Match match = compiler_.segment_at(routine, position, environment, false);
  Fault fault = launch(match, outputs);
  if (fault == Fault::overflow) {
    match = compiler_.segment_at(routine, position, environment, true);
    fault = launch(match, outputs);
  }
  if (fault != Fault::none) with_context(match.segment->nodes_that_index, [&] { throw_if(fault); });
  record_results(match, outputs);
  return match.segment->end;
}

void Execution::check_memory(const Match& match) const {
  int64_t bytes = environment.bytes() + gathered_bytes + pack_arena(match.segment->report.plan, match.symbols).bytes;
  for (const Segment::Output& output : match.segment->outputs) {
    bytes += element_count(evaluate(*output.shape, match.symbols)) * static_cast<int64_t>(size_of(output.type));
  }
  compiler_.check_memory(bytes);
}

Held Execution::place_output(const Segment& segment, const Segment::Output& output, Integers shape) const {
  const bool is_returned = output.model_output >= 0;
  if (const DeviceArray* given = is_returned && !destinations_.empty() ? destinations_[output.model_output] : nullptr) {
    check_destination(*given, output.type, shape,
                      compiler_.slots()[compiler_.main().outputs[output.model_output]].name);
    if (!given->device || given->device == segment.device) return {*given, output.shape};
  }
  // Another device may be the next to read it, and then needs no copy.
  const bool may_cross = compiler_.options().devices.size() > 1 && segment.device->shares_host_memory();
  const bool stays_on_device =
      is_returned && !output.is_kept ? options_.outputs_on_device : !may_cross && !is_for_the_host(output.type, shape);
  Held tensor{DeviceArray::allocate(output.type, std::move(shape), stays_on_device ? segment.device : nullptr),
              output.shape};
  // No kernel writes the padding, which would otherwise show whatever the memory held before.
  if (output.has_arrangement) fill_with_zeros(tensor);
  return tensor;
}

Fault Execution::launch(const Match& match, std::vector<Held>& outputs) const {
  const Segment& segment = *match.segment;
  segment.last_run.store(number_, std::memory_order_relaxed);
  if (!segment.executable) return Fault::none;
  if (compiler_.options().memory_limit > 0) check_memory(match);

  const size_t input_count = segment.signature.ports.size();
  std::vector<Address> addresses(input_count + segment.outputs.size());
  std::vector<DeviceArray> moved;  // From other devices, or into another room.
  outputs.assign(segment.outputs.size(), {});
  for (const Signature::Roomy& roomy : segment.signature.rooms) {
    const Held& tensor = *match.tensors[segment.signature.ports[roomy.port]];
    const DeviceArray& placed =
        moved.emplace_back(tensor.with_room({roomy.axis, match.symbols[roomy.symbol]}, segment.device));
    addresses[roomy.port] = placed.address();
    if (roomy.output < 0) continue;
    outputs[roomy.output] = {placed, segment.outputs[roomy.output].shape};
    outputs[roomy.output].shape = evaluate(*segment.outputs[roomy.output].shape, match.symbols);
  }
  for (size_t port = 0; port < input_count; ++port) {
    if (addresses[port].handle != nullptr) continue;
    const Held& tensor = *match.tensors[segment.signature.ports[port]];
    const bool is_reachable = tensor.room.axis < 0 && (!tensor.device || tensor.device == segment.device);
    addresses[port] = is_reachable ? tensor.address() : moved.emplace_back(tensor.with_room({}, nullptr)).address();
  }
  for (size_t port = 0; port < outputs.size(); ++port) {
    const Segment::Output& output = segment.outputs[port];
    if (!outputs[port].memory) outputs[port] = place_output(segment, output, evaluate(*output.shape, match.symbols));
    addresses[input_count + port] = outputs[port].address();
  }

  Run run{match.symbols, std::span(addresses).first(input_count), std::span(addresses).subspan(input_count)};
  if (segment.device == compiler_.options().devices.front()) run.queue = options_.queue;
  if (options_.profile != nullptr) {
    run.profile = &options_.profile->emplace_back(SegmentTime{{match.segment, &segment.report}}).kernels;
  }
  return segment.executable->run(run);
}

void Execution::record_results(const Match& match, std::vector<Held>& outputs) {
  const Segment& segment = *match.segment;
  const auto fetch = [&](Segment::Source source) -> Held {
    if (source.from == Segment::Source::constant) return segment.constants[source.number];
    if (source.from == Segment::Source::environment) return *match.tensors[source.number];
    // Each of the model's outputs has a port to itself, while others may share one.
    if (segment.outputs[source.number].model_output >= 0) return std::move(outputs[source.number]);
    return outputs[source.number];
  };
  for (const Segment::Write& write : segment.writes) {
    Content content;
    if (write.kind == Kind::tensor) content = fetch(write.sources.front());
    if (write.kind == Kind::sequence) {
      std::ranges::transform(write.sources, std::back_inserter(content.emplace<std::vector<Held>>()), fetch);
      // A loop would otherwise be compiled again for each tensor that it picks.
      for (Held& tensor : tensors_of(content)) tensor.is_constant = false;
    }
    environment.set(write.slot, std::move(content));
  }
  for (const int slot : segment.dying) environment.erase(slot);
}

}  // namespace marquet::core::interpreter
