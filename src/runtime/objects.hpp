#pragma once

#include <marquet/engine.hpp>

#include "runtime/device_choice.hpp"
#include "runtime/interpreter.hpp"

// What the public objects hold, and conversions between them and the library's own types.
namespace marquet {

struct Memory::State {
  Layout layout = {};
  std::shared_ptr<void> buffer = {};
  size_t capacity = 0;                        // In bytes.
  std::shared_ptr<core::Device> device = {};  // Null for host memory.
  std::optional<std::vector<Memory>> items = {};
};

struct Engine::State {
  std::vector<core::OpenDevice> devices;
};

struct Program::State {
  State(const Engine& engine, core::onnx::Model model, const Options& options);

  Engine engine;
  Options options;
  core::Interpreter interpreter;
  std::map<std::string, std::string> metadata, header;
  std::vector<Port> inputs, outputs;
  std::vector<size_t> input_numbers, output_numbers;  // By port above: the interpreter's number for it.
  std::map<std::string, size_t, std::less<>> input_positions, output_positions;

  std::vector<Memory> inputs_by_position(const NamedMemory& named) const;
  std::vector<Memory> outputs_by_position(const NamedMemory& named) const;
  // `kept_values` has an entry for each kept pair of ports, which is empty before the first run.
  void run(const std::vector<Memory>& given, std::vector<Memory>& results, std::span<core::Datum> kept_values,
           core::RunOptions run_options) const;
};

}  // namespace marquet

namespace marquet::core {

Program make_program(const Engine& engine, onnx::Model model, const Options& options);

Arrangement arrangement_of(const marquet::Layout& layout);
// A row-major copy of a tensor of any layout, from any device.
Array to_array(const Memory& memory);
// These share the elements.
Memory to_memory(const Array& array);
Memory to_memory(DeviceArray array);

}  // namespace marquet::core
