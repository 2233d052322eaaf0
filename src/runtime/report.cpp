// A program's report and profile, as JSON.

#include <nlohmann/json.hpp>
#include <set>

#include "plan/arena.hpp"
#include "runtime/objects.hpp"

namespace marquet {
namespace {

using Json = nlohmann::ordered_json;
using core::Integers;
using core::Kernel;
using core::Plan;

// Names come from the user's file, and need not be valid UTF-8.
std::string text_of(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

Json describe(const std::vector<Port>& ports) {
  Json list = Json::array();
  for (const Port& port : ports) {
    Json shape = port.has_shape ? Json::array() : Json();
    for (size_t axis = 0; axis < port.layout.shape.size(); ++axis) {
      const int64_t extent = port.layout.shape[axis];
      shape.push_back(extent >= 0 ? Json(extent) : port.symbols[axis].empty() ? Json() : Json(port.symbols[axis]));
    }
    Json& entry = list.emplace_back();
    entry["name"] = port.name;
    entry["dtype"] = type_name(port.layout.type);
    entry["shape"] = shape;
    entry["format"] = format_name(port.layout.format);
    entry["is_sequence"] = port.is_sequence;
    entry["is_optional"] = port.is_optional;
    entry["has_default"] = port.has_default;
  }
  return list;
}

int64_t bytes_of(const Plan& plan, int buffer) {
  return plan.sizes.example(plan.buffers[buffer].elements) * core::size_of(plan.buffers[buffer].type);
}

// The multiplies and adds of products and attention, which are what a device's peak is quoted for.
int64_t operations_of(const Plan& plan, const core::Node& node) {
  const auto count = [&](const core::Shape& shape, size_t first) {
    return plan.sizes.example(core::product(std::span(shape).subspan(first)));
  };
  if (const auto* contraction = node.as<core::Contraction>()) {
    return 2 * count(node.domain, 0) * count(contraction->weights.shape, 2);
  }
  if (const auto* attention = node.as<core::Attention>()) {
    return 2 * count(attention->score.shape, 0) * (count(attention->query.shape, 2) + count(node.domain, 2));
  }
  return 0;
}

Json describe_kernel(const core::SegmentReport& segment, size_t number) {
  const Plan& plan = segment.plan;
  const Kernel& kernel = plan.kernels[number];
  const auto buffers_of = [&](const std::vector<int>& arguments) {
    std::set<int> buffers;
    for (const int argument : arguments) buffers.insert(kernel.arguments[argument]);
    return buffers;
  };
  int64_t bytes = 0;
  for (const int buffer : std::set(kernel.arguments.begin(), kernel.arguments.end())) bytes += bytes_of(plan, buffer);

  Json entry;
  entry["kind"] = core::anchor_name(kernel.node);
  entry["nodes"] = Json::array();
  for (const int origin : kernel.node.origins) entry["nodes"].push_back(plan.origins[origin]);
  entry["shape"] = core::evaluate(kernel.node.domain, plan.sizes.examples());
  entry["schedule"] = number < segment.summary.schedules.size() ? segment.summary.schedules[number] : "";
  entry["copy_reason"] = kernel.copy_reason;
  entry["after"] = kernel.after;
  entry["reads"] = buffers_of(kernel.node.reads());
  entry["writes"] = buffers_of(kernel.node.writes());
  entry["operations"] = operations_of(plan, kernel.node);
  entry["buffer_bytes"] = bytes;
  return entry;
}

Json describe_buffers(const Plan& plan) {
  constexpr std::array roles = {"input", "output", "constant", "temporary"};
  const core::Arena arena = core::pack_arena(plan, plan.sizes.examples());
  Json list = Json::array();
  for (int number = 0; number < plan.buffers.size(); ++number) {
    Json& entry = list.emplace_back();
    entry["role"] = roles[plan.buffers[number].role];
    entry["dtype"] = type_name(plan.buffers[number].type);
    entry["bytes"] = bytes_of(plan, number);
    entry["arena_offset"] = arena.offsets[number] < 0 ? Json() : Json(arena.offsets[number]);
  }
  return list;
}

Json describe_values(const Plan& plan) {
  Json list = Json::array();
  for (const core::Placement& placement : plan.placements) {
    Json& entry = list.emplace_back();
    entry["name"] = placement.name;
    entry["buffer"] = placement.buffer;
    entry["shape"] = core::evaluate(placement.shape, plan.sizes.examples());
    entry["layout"] = to_string(placement.layout.offset(core::axes_of(placement.shape)));
    entry["offset"] = plan.sizes.example(placement.layout.offset(core::Index(placement.shape.size())));
    entry["is_view"] = placement.is_sub_tensor;
  }
  return list;
}

Json describe(const core::SegmentReport& segment) {
  Json entry;
  entry["device"] = segment.device;
  entry["reason"] = segment.reason;
  entry["launches"] = segment.summary.launches;
  entry["copied_bytes"] = segment.copied_bytes;
  entry["arena_bytes"] = segment.arena_bytes;
  entry["weight_bytes"] = segment.summary.weight_bytes;
  entry["kernels"] = Json::array();
  for (size_t n = 0; n < segment.plan.kernels.size(); ++n) entry["kernels"].push_back(describe_kernel(segment, n));
  entry["buffers"] = describe_buffers(segment.plan);
  entry["values"] = describe_values(segment.plan);
  return entry;
}

}  // namespace

std::string Program::report() const {
  constexpr std::array precisions = {"model", "fp16", "bf16"};
  const core::ModelReport compiled = state_->interpreter.report();
  Json segments = Json::array();
  for (const auto& segment : compiled.segments) segments.push_back(describe(*segment));

  Json report;
  report["model"] = state_->interpreter.label();
  report["device"] = device();
  report["device_description"] = state_->engine.devices().front().description;
  report["precision"] = precisions[static_cast<int>(state_->options.precision)];
  for (const char* total : {"launches", "copied_bytes", "arena_bytes", "weight_bytes"}) {
    int64_t sum = 0;
    for (const Json& segment : segments) sum += segment[total].get<int64_t>();
    report[total] = sum;
  }
  report["compile_s"] = compiled.compile_seconds;
  report["compilations"] = compiled.compilations;
  report["inputs"] = describe(inputs());
  report["outputs"] = describe(outputs());
  report["host_nodes"] = compiled.host_nodes;
  report["segments"] = std::move(segments);
  return text_of(report);
}

std::string Program::profile(const NamedMemory& inputs) const {
  std::vector<core::SegmentTime> times;
  std::vector<Memory> outputs;
  std::vector<core::Datum> initial_state(state_->interpreter.kept().size());
  state_->run(state_->inputs_by_position(inputs), outputs, initial_state, {.profile = &times});

  const core::ModelReport compiled = state_->interpreter.report();
  Json events = Json::array();
  double segment_start = 0;  // Each segment has a clock of its own, so they are laid end to end.
  for (const auto& [segment, kernels] : times) {
    double segment_end = segment_start;
    for (const core::KernelTime& time : kernels) {
      const double start = segment_start + time.start_seconds - kernels.front().start_seconds;
      segment_end = std::max(segment_end, start + time.seconds);
      Json details = describe_kernel(*segment, time.kernel);
      details["segment"] = std::ranges::find(compiled.segments, segment) - compiled.segments.begin();
      details["kernel"] = time.kernel;
      Json& event = events.emplace_back();
      event["name"] = details["nodes"].empty() ? details["kind"] : details["nodes"].front();
      event["cat"] = segment->device;
      event["ph"] = "X";
      event["ts"] = start * 1e6;
      event["dur"] = time.seconds * 1e6;
      event["pid"] = event["tid"] = 1;
      event["args"] = std::move(details);
    }
    segment_start = segment_end;
  }
  Json trace;
  trace["traceEvents"] = std::move(events);
  return text_of(trace);
}

}  // namespace marquet
