#pragma once

#include "onnx/model.hpp"
#include "onnx/tensor_reader.hpp"

namespace marquet::core::onnx {

// Reads the graph of a ModelProto, with its nodes sorted and each call of a model-local function replaced by its body.
Graph read_main_graph(wire::Message model, TensorReader& tensors);

}  // namespace marquet::core::onnx
