#pragma once

#include "onnx/call.hpp"

// Operators that the caller adds to those of the table. Safe to call from many threads.
namespace marquet::core::onnx {

// Throws unless the name has a domain of the caller's own.
void define_operator(const std::string& name, Operator definition);
// The latest definition, which stays valid for the life of the process; or null.
const Operator* find_defined_operator(std::string_view name);

}  // namespace marquet::core::onnx
