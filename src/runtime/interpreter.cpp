#include "runtime/interpreter.hpp"

#include <algorithm>

#include "base/context.hpp"
#include "runtime/fork_guard.hpp"
#include "runtime/interpreter/ports.hpp"

namespace marquet::core {

using namespace interpreter;  // NOLINT(google-build-using-namespace)

struct Interpreter::State {
  State(onnx::Model& model, InterpreterOptions options)
      : label(model.label),
        kept(kept_ports(model)),
        metadata(std::move(model.metadata)),
        inputs(model.graph.inputs),
        outputs(model.graph.outputs),
        needs_driver(std::ranges::any_of(options.devices, &Device::has_own_memory)),
        compiler(std::move(model.graph), std::move(options), kept) {
    std::map<std::string, int> symbols;
    for (size_t number = 0; number < inputs.size(); ++number) {
      const bool has_default = kind_of(compiler.slots()[compiler.main().inputs[number]].initial) != Kind::nothing;
      entrances.emplace_back(inputs[number], has_default, symbols);
      if (!has_default) ++required_inputs;
    }
  }

  void compile_if_fixed() {
    Environment environment(compiler.slots());
    for (size_t number = 0; number < required_inputs; ++number) {
      const std::optional<Held> placeholder = entrances[number].placeholder();
      if (!placeholder) return;
      environment.set(compiler.main().inputs[number], *placeholder);
    }
    const auto whole = compiler.compile_ahead(environment, required_inputs == inputs.size());
    if (!whole) return;
    for (const Segment::Output& output : whole->outputs) {
      if (output.model_output < 0 || output.has_arrangement) continue;
      onnx::Port& port = outputs[output.model_output];
      port.type = output.type;
      port.shape.emplace();
      for (const Expr extent : *output.shape) port.shape->push_back({extent.constant()});
    }
  }

  bool starts_now(size_t input, std::span<const Datum> given) const {
    return given[input].index() == 0 && input < required_inputs && !inputs[input].is_optional &&
           compiler.slots()[compiler.main().inputs[input]].kept_output >= 0;
  }

  Content initial(size_t input, std::span<const Datum> given) const {
    std::map<std::string_view, int64_t> extents;
    for (size_t other = 0; other < given.size(); ++other) entrances[other].name_extents(given[other], extents);
    return entrances[input].initial(extents);
  }

  void run(std::span<const Datum> given, std::span<Datum> results, const RunOptions& options) {
    const ForkGuard guard;
    if (needs_driver) require_driver();
    invariant(given.size() == inputs.size() && results.size() == outputs.size(), "a run has one datum for each port");
    const std::vector<const DeviceArray*> destinations = direct_destinations(given, results);
    const int64_t number = runs.fetch_add(1, std::memory_order_relaxed) + 1;
    Execution execution(compiler, options, destinations, number);
    for (size_t input = 0; input < given.size(); ++input) {
      Content content = starts_now(input, given) ? initial(input, given) : entrances[input].admit(given[input]);
      if (kind_of(content) != Kind::nothing)
        execution.environment.set(compiler.main().inputs[input], std::move(content));
    }
    execution.run(compiler.main());
    deliver(compiler, execution.environment, given, results, kept, options);
    latest_run.store(number, std::memory_order_relaxed);
  }

  std::string label;
  std::vector<KeptPorts> kept;
  std::map<std::string, std::string> metadata;
  std::vector<onnx::Port> inputs, outputs;
  std::vector<Entrance> entrances;
  size_t required_inputs = 0;
  bool needs_driver;
  Compiler compiler;
  std::atomic<int64_t> runs = 0, latest_run = 0;
};

Interpreter::Interpreter(onnx::Model model, InterpreterOptions options) {
  with_context(model.label, [&] {
    const ForkGuard guard;
    invariant(!options.devices.empty(), "a model has a device to run on");
    if (std::ranges::any_of(options.devices, &Device::has_own_memory)) require_driver();
    std::string lines;
    for (const std::string& line : unsupported_operators(model)) lines += "\n  " + line;
    require(lines.empty(), "it has operators that are not supported:{}", lines);
    settle_inputs(model.graph, options);
    options.compile.cache = options.compile.cache.carrying(model.compiled);
    state_ = std::make_unique<State>(model, std::move(options));
    state_->compile_if_fixed();
  });
}

Interpreter::~Interpreter() = default;

const std::string& Interpreter::label() const { return state_->label; }
const std::map<std::string, std::string>& Interpreter::metadata() const { return state_->metadata; }
const std::vector<onnx::Port>& Interpreter::inputs() const { return state_->inputs; }
const std::vector<KeptPorts>& Interpreter::kept() const { return state_->kept; }
size_t Interpreter::required_inputs() const { return state_->required_inputs; }
const std::vector<onnx::Port>& Interpreter::outputs() const { return state_->outputs; }

void Interpreter::run(std::span<const Datum> inputs, std::span<Datum> outputs, const RunOptions& options) const {
  with_context(label(), [&] { state_->run(inputs, outputs, options); });
}

ModelReport Interpreter::report() const {
  const ForkGuard guard;
  return state_->compiler.report(state_->latest_run);
}

}  // namespace marquet::core
