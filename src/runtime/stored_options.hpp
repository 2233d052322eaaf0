#pragma once

#include <marquet/engine.hpp>

#include "onnx/model.hpp"

// The options that a model can carry, so that a .marquet file runs as it was compiled.
namespace marquet::core {

// Writes the kept values, fixed shapes, precision and tuning into the model.
void store_options(onnx::Model& model, const Options& options);
// Takes from the model what the caller left at its default.
Options with_stored_options(const onnx::Model& model, Options options);

}  // namespace marquet::core
