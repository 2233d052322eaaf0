#include <algorithm>
#include <filesystem>
#include <marquet/tools.hpp>

#include "base/log.hpp"
#include "onnx/reader.hpp"
#include "runtime/objects.hpp"
#include "runtime/stored_options.hpp"

namespace marquet {
namespace {

using core::require;

// Reports each pass as progress, and writes the graph after it if there is a folder for that.
std::function<void(std::string_view, const core::Graph&)> pass_observer(const std::string& folder) {
  return [folder, count = std::make_shared<std::atomic<int>>()](std::string_view pass, const core::Graph& graph) {
    core::report_progress("compiling");
    if (!folder.empty()) replace_file(fmt::format("{}/{:03}_{}.txt", folder, (*count)++, pass), to_string(graph));
  };
}

core::InterpreterOptions interpreter_options(const Engine& engine, const Options& options) {
  require(options.threads >= 0, "threads must be positive, or 0 for all cores, but is {}", options.threads);
  require(options.memory_limit >= 0, "the memory limit must be positive, or 0 for none, but is {}",
          options.memory_limit);
  if (!options.dump_folder.empty()) {
    std::error_code error;
    std::filesystem::create_directories(options.dump_folder, error);
    require(!error, "cannot create the folder {}: {}", options.dump_folder, error.message());
  }
  const Type precision = options.precision == Precision::fp16 ? f16 : options.precision == Precision::bf16 ? bf16 : f32;
  core::InterpreterOptions result{
      .plan = {options.optimize, precision, options.skipped_passes, pass_observer(options.dump_folder)},
      .compile = {options.threads, options.tune, options.dump_folder},
      .shapes = {options.shapes.begin(), options.shapes.end()},
      .memory_limit = options.memory_limit};
  for (const core::OpenDevice& open : engine.state().devices) result.devices.push_back(open.device);
  return result;
}

Port public_port(const core::onnx::Port& source, bool has_default) {
  const core::Arrangement& arrangement = source.arrangement;
  Port port{.name = source.name,
            .layout = {source.type, {}, arrangement.format, arrangement.before, arrangement.after},
            .has_shape = source.shape.has_value(),
            .is_sequence = source.is_sequence,
            .is_optional = source.is_optional,
            .has_default = has_default};
  for (const core::onnx::Dimension& dimension : source.shape.value_or(std::vector<core::onnx::Dimension>{})) {
    port.layout.shape.push_back(dimension.extent);
    port.symbols.push_back(dimension.symbol);
  }
  return port;
}

size_t position_of(const Program::State& program, const std::vector<Port>& ports, std::string_view name) {
  const auto& positions = &ports == &program.inputs ? program.input_positions : program.output_positions;
  if (const auto found = positions.find(name); found != positions.end()) return found->second;
  // Old models list every weight as an input with a default, which would bury the names that matter.
  const bool lists_defaults = ports.size() <= 16;
  std::vector<std::string> names;
  for (const Port& port : ports) {
    if (lists_defaults || !port.has_default) names.push_back(fmt::format("\"{}\"", port.name));
  }
  core::fail("{0}: there is no {1} \"{2}\"; the {1}s are {3}", program.interpreter.label(),
             &ports == &program.inputs ? "input" : "output", name, names);
}

std::vector<Memory> by_position(const Program::State& program, const std::vector<Port>& ports,
                                const NamedMemory& named) {
  std::vector<Memory> list(ports.size());
  for (const auto& [name, memory] : named) list[position_of(program, ports, name)] = memory;
  return list;
}

}  // namespace

Program::State::State(const Engine& engine, core::onnx::Model model, const Options& options)
    : engine(engine), options(options), interpreter(std::move(model), interpreter_options(engine, options)) {
  for (const auto& [key, value] : interpreter.metadata()) {
    if (key.starts_with(core::onnx::header_prefix)) {
      header[key.substr(core::onnx::header_prefix.size())] = value;
    } else if (!key.starts_with(core::state_prefix)) {
      metadata[key] = value;
    }
  }
  const std::vector<core::KeptPorts>& kept = interpreter.kept();
  for (size_t number = 0; number < interpreter.inputs().size(); ++number) {
    const bool is_kept = std::ranges::count(kept, number, &core::KeptPorts::input) > 0;
    const bool has_default = number >= interpreter.required_inputs();
    if (is_kept && has_default) continue;  // It is the model's own state.
    inputs.push_back(public_port(interpreter.inputs()[number], is_kept || has_default));
    input_positions.emplace(inputs.back().name, input_numbers.size());
    input_numbers.push_back(number);
  }
  for (size_t number = 0; number < interpreter.outputs().size(); ++number) {
    if (std::ranges::count(kept, number, &core::KeptPorts::output) > 0) continue;
    outputs.push_back(public_port(interpreter.outputs()[number], false));
    output_positions.emplace(outputs.back().name, output_numbers.size());
    output_numbers.push_back(number);
  }
}

std::vector<Memory> Program::State::inputs_by_position(const NamedMemory& named) const {
  return by_position(*this, inputs, named);
}

std::vector<Memory> Program::State::outputs_by_position(const NamedMemory& named) const {
  return by_position(*this, outputs, named);
}

Program core::make_program(const Engine& engine, onnx::Model model, const Options& options) {
  store_options(model, {.keep = options.keep});
  const Options settled = with_stored_options(model, options);
  return Program(std::make_shared<const Program::State>(engine, std::move(model), settled));
}

Program::Program(std::shared_ptr<const State> state) : state_(std::move(state)), network_(new_network()) {}

const std::vector<Port>& Program::inputs() const { return state_->inputs; }
const std::vector<Port>& Program::outputs() const { return state_->outputs; }
size_t Program::input_position(std::string_view name) const { return position_of(*state_, inputs(), name); }
size_t Program::output_position(std::string_view name) const { return position_of(*state_, outputs(), name); }
const std::map<std::string, std::string>& Program::metadata() const { return state_->metadata; }
const std::map<std::string, std::string>& Program::header() const { return state_->header; }
std::string Program::device() const { return state_->engine.state().devices.front().device->name(); }

}  // namespace marquet
