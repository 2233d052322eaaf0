// Binds the caller's memory to a program's ports for one run.

#include <algorithm>
#include <utility>

#include "runtime/objects.hpp"

namespace marquet {
namespace {

using core::Datum;
using core::DeviceArray;

bool is_row_major(Layout layout) {
  const Format format = std::exchange(layout.format, Format::plain);
  return layout.is_plain() &&
         (format == Format::plain || format == Format::bfyx || format == Format::bfzyx || format == Format::bfwzyx);
}

// The shape under which the interpreter takes this memory: a port with a format or padding takes its buffer flat.
core::Integers bound_shape(const Layout& given, const Layout& wanted) {
  if (given.is_plain() && (wanted.is_plain() || given.shape.size() == 1)) return given.shape;
  Layout expected = wanted;
  for (size_t axis = 0; axis < std::min(expected.shape.size(), given.shape.size()); ++axis) {
    if (expected.shape[axis] < 0) expected.shape[axis] = given.shape[axis];
  }
  const bool both_row_major = is_row_major(given) && is_row_major(wanted);
  if (both_row_major && wanted.is_plain()) return given.shape;
  if (both_row_major) expected.format = given.format;
  if (given != expected) {
    core::fail("is {}, but must be {}{}", to_string(given), to_string(wanted),
               wanted.is_plain() ? "" : ", or that buffer as a flat array");
  }
  return {given.buffer_elements()};
}

DeviceArray bind_tensor(const Memory& memory, const Port& port, const Engine& engine) {
  const Memory::State& state = memory.state();
  if (state.device && std::ranges::count(engine.state().devices, state.device, &core::OpenDevice::device) == 0) {
    core::fail("is on {}, but the model runs on {}", state.device->name(), engine.devices().front().name);
  }
  return {state.layout.type, bound_shape(state.layout, port.layout), state.buffer, state.device};
}

Datum bind(const Memory& memory, const Port& port, const Program::State& program, std::string_view role) {
  try {
    if (!memory) return {};
    if (!memory.is_sequence()) return bind_tensor(memory, port, program.engine);
    std::vector<DeviceArray> items;
    for (const Memory& item : memory.items()) items.push_back(bind_tensor(item, port, program.engine));
    return items;
  } catch (const Error& error) {
    core::fail("{}: {} \"{}\" {}", program.interpreter.label(), role, port.name, error.what());
  }
}

Memory result_of(Datum datum, const Port& port) {
  if (auto* tensor = std::get_if<DeviceArray>(&datum)) {
    Memory memory = core::to_memory(std::move(*tensor));
    // A flat buffer does not tell its extents, so it stays flat unless the port fixes them.
    const bool takes_layout = !port.layout.is_plain() && std::ranges::count(port.layout.shape, -1) == 0;
    return takes_layout ? memory.view(port.layout) : memory;
  }
  auto* sequence = std::get_if<std::vector<DeviceArray>>(&datum);
  if (sequence == nullptr) return {};
  std::vector<Memory> items;
  for (DeviceArray& item : *sequence) items.push_back(core::to_memory(std::move(item)));
  return Memory::sequence(std::move(items));
}

bool is_on_device(const Memory& memory) {
  if (memory.is_sequence()) return std::ranges::any_of(memory.items(), is_on_device);
  return memory && memory.state().device;
}

}  // namespace

void Program::State::run(const std::vector<Memory>& given, std::vector<Memory>& results, std::span<Datum> kept_values,
                         core::RunOptions run_options) const {
  if (results.empty()) results.resize(outputs.size());
  core::require(given.size() == inputs.size() && results.size() == outputs.size(),
                "{}: the model has {} inputs and {} outputs, but {} and {} were given", interpreter.label(),
                inputs.size(), outputs.size(), given.size(), results.size());

  std::vector<Datum> data(interpreter.inputs().size() + interpreter.outputs().size());
  const std::span read = std::span(data).first(interpreter.inputs().size());
  const std::span written = std::span(data).last(interpreter.outputs().size());
  for (size_t n = 0; n < inputs.size(); ++n) read[input_numbers[n]] = bind(given[n], inputs[n], *this, "input");
  for (size_t n = 0; n < outputs.size(); ++n)
    written[output_numbers[n]] = bind(results[n], outputs[n], *this, "output");
  const std::vector<core::KeptPorts>& kept = interpreter.kept();
  for (size_t n = 0; n < kept.size(); ++n) {
    Datum& value = read[kept[n].input];
    // The caller may change its tensor after the run, and the model may keep it as it is.
    if (auto* tensor = std::get_if<DeviceArray>(&value))
      *tensor = tensor->copy_to(engine.state().devices.front().device);
    if (value.index() == 0) value = kept_values[n];
  }

  run_options.outputs_on_device = std::ranges::any_of(given, is_on_device);
  interpreter.run(read, written, run_options);

  for (size_t n = 0; n < kept.size(); ++n) kept_values[n] = std::move(written[kept[n].output]);
  for (size_t n = 0; n < outputs.size(); ++n) {
    if (results[n] && !results[n].is_sequence()) continue;
    results[n] = result_of(std::move(written[output_numbers[n]]), outputs[n]);
  }
}

}  // namespace marquet
