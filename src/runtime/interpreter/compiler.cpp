#include "runtime/interpreter/compiler.hpp"

#include <algorithm>

#include "onnx/order.hpp"
#include "plan/arena.hpp"

namespace marquet::core::interpreter {
namespace {

using Clock = std::chrono::steady_clock;

int64_t weight_bytes_of(const SegmentCache& cache) {
  int64_t total = 0;
  if (const auto segments = cache.segments()) {
    for (const auto& segment : *segments) total += segment->own_weight_bytes;
  }
  return total;
}

int64_t weight_bytes_of(const std::vector<Slot>& slots) {
  int64_t total = 0;
  for (const Slot& slot : slots) {
    for (const Held& tensor : tensors_of(slot.initial)) total += static_cast<int64_t>(tensor.bytes());
  }
  return total;
}

int64_t copied_bytes_of(const Plan& plan) {
  int64_t total = 0;
  for (const Kernel& kernel : plan.kernels) {
    if (kernel.copy_reason.empty()) continue;
    for (const Instruction& store : kernel.node.epilogue.code) {
      if (store.op != Op::store) continue;
      total += plan.sizes.example(product(kernel.node.domain)) *
               static_cast<int64_t>(size_of(plan.buffer_of(kernel, store.source).type));
    }
  }
  return total;
}

void add_to_report(const Routine& routine, int64_t run, ModelReport& report) {
  for (size_t position = 0; position < routine.steps.size(); ++position) {
    const SegmentCache& cache = routine.caches[position];
    if (const auto segments = cache.segments()) {
      for (const auto& segment : *segments) {
        if (segment->executable && segment->last_run >= run) report.segments.emplace_back(segment, &segment->report);
      }
    }
    if (cache.last_run_on_host < run) continue;
    const Step& step = routine.steps[position];
    report.host_nodes.push_back(describe(*step.node));
    for (const Routine& body : step.bodies) add_to_report(body, run, report);
  }
}

// As the steps of a recurrent layer do. Each product would otherwise pack a copy of its own.
bool reuses_weights(const Plan& plan) {
  std::vector<int> readers(plan.buffers.size());
  for (const Kernel& kernel : plan.kernels) {
    const auto* contraction = kernel.node.as<Contraction>();
    const Instruction* load = contraction ? contraction->weights.formula.only_load() : nullptr;
    const int buffer = load ? kernel.arguments[load->source] : -1;
    if (load && plan.buffers[buffer].role == Buffer::constant && ++readers[buffer] > 1) return true;
  }
  return false;
}

}  // namespace

Compiler::Compiler(onnx::Graph graph, InterpreterOptions options, std::span<const KeptPorts> kept)
    : graph_(std::move(graph)),
      options_(std::move(options)),
      main_(prepare(graph_, slots_)),
      weight_bytes_(weight_bytes_of(slots_)) {
  for (const auto [input, output] : kept) {
    slots_[main_.inputs[input]].kept_output = static_cast<int>(output);
    slots_[main_.outputs[output]].kept_input = main_.inputs[input];
  }
  check_memory(0);
}

void Compiler::check_memory(int64_t bytes) const {
  const int64_t weights = weight_bytes_;
  require(options_.memory_limit == 0 || weights + bytes <= options_.memory_limit,
          "{} bytes of weights and {} of other tensors exceed the memory limit of {} bytes", weights, bytes,
          options_.memory_limit);
}

void Compiler::compile(Lowered lowered, SegmentCache& cache, bool is_only_segment) {
  const auto start = Clock::now();
  Segment& segment = *lowered.segment;
  SegmentReport& report = segment.report;
  report.device = segment.device->name();
  if (segment.outputs.empty()) {
    report.plan.sizes = lowered.graph.sizes;
  } else {
    PlanOptions plan_options = options_.plan;
    if (segment.is_wide) plan_options.precision = f32;
    report.plan = make_plan(std::move(lowered.graph), segment.device->target(), plan_options);
    report.arena_bytes = pack_arena(report.plan, report.plan.sizes.examples()).bytes;
    report.copied_bytes = copied_bytes_of(report.plan);
    check_memory(report.arena_bytes);
    WeightPool& pool = pools_[segment.device.get()];
    CompileOptions compile_options = options_.compile;
    compile_options.weights = is_only_segment && !reuses_weights(report.plan) ? nullptr : &pool;
    const int64_t saved_before = pool.saved_bytes();
    segment.executable = segment.device->compile(report.plan, compile_options);
    report.summary = segment.executable->summary;
    segment.own_weight_bytes = std::max<int64_t>(0, report.summary.weight_bytes - (pool.saved_bytes() - saved_before));
    for (Buffer& buffer : report.plan.buffers) buffer.contents.data.reset();
    report.compile_seconds = std::chrono::duration<double>(Clock::now() - start).count();
    compile_seconds_ += report.compile_seconds;
    ++compilations_;
  }
  const int64_t before = weight_bytes_of(cache);
  check_memory(segment.own_weight_bytes);
  cache.add(std::move(lowered.segment));
  weight_bytes_ += weight_bytes_of(cache) - before;
}

Match Compiler::segment_at(const Routine& routine, size_t position, const Environment& environment, bool is_wide) {
  SegmentCache& cache = routine.caches[position];
  if (auto match = cache.find(environment, is_wide)) return std::move(*match);

  const std::lock_guard lock(compiling_);
  if (auto match = cache.find(environment, is_wide)) return std::move(*match);
  invariant(routine.steps[position].node != nullptr, "a model that let go of its source never compiles again");
  Lowered lowered = lower_segment(routine, position, slots_, environment, options_);
  lowered.segment->is_wide = is_wide;
  compile(std::move(lowered), cache);
  auto match = cache.find(environment, is_wide);
  invariant(match.has_value(), "a segment applies to the data that it was compiled for");
  return std::move(*match);
}

std::shared_ptr<const Segment> Compiler::compile_ahead(const Environment& environment, bool inputs_never_change) {
  if (main_.steps.empty() || main_.steps.front().runs_on_host) return nullptr;
  Lowered lowered;
  try {
    lowered = lower_segment(main_, 0, slots_, environment, options_);
  } catch (const NeedsData&) {
    return nullptr;
  }
  const auto segment = lowered.segment;
  const bool is_whole = inputs_never_change && segment->end == main_.steps.size();
  const bool may_overflow = options_.plan.precision != f32 && segment->device->target().stores_narrow;
  // Done before compiling, so that each weight is freed as soon as the back end has packed it.
  if (is_whole && !may_overflow) drop_source();
  compile(std::move(lowered), main_.caches[0], is_whole && !may_overflow);
  return is_whole ? segment : nullptr;
}

void Compiler::drop_source() {
  for (Step& step : main_.steps) step = {};
  for (Slot& slot : slots_) {
    if (slot.output < 0) slot.initial = {};
  }
  graph_ = {};
  weight_bytes_ = weight_bytes_of(slots_);
}

ModelReport Compiler::report(int64_t run) const {
  ModelReport report{.compilations = compilations_, .compile_seconds = compile_seconds_};
  add_to_report(main_, run, report);
  return report;
}

}  // namespace marquet::core::interpreter
