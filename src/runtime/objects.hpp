#pragma once

#include <marquet/engine.hpp>

#include "onnx/model.hpp"

// Conversions between the public objects and the library's own types.
namespace marquet::core {

// A model keeps a value between runs by having an input with a default (the initial value), an output (the next
// value), and a metadata entry from this prefix plus the input's name to the output's name. Callers see neither port.
inline constexpr std::string_view state_prefix = "marquet.state.";

Program make_program(const Engine& engine, onnx::Model model, const Options& options);

Arrangement arrangement_of(const marquet::Layout& layout);
// A row-major copy of a tensor of any layout, from any device.
Array to_array(const Memory& memory);
// Shares the array's elements.
Memory to_memory(const Array& array);

}  // namespace marquet::core
