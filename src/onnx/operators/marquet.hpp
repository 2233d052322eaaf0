#pragma once

#include "onnx/operators/operators.hpp"

// The operators of the domain "marquet": what the public builder has and ONNX lacks.
namespace marquet::core::onnx {

void add_marquet_detection(OperatorTable& table);
void add_marquet_layers(OperatorTable& table);
void add_marquet_primitives(OperatorTable& table);
void add_marquet_regions(OperatorTable& table);
void add_marquet_sequences(OperatorTable& table);

// The `dtype` attribute, which is a type's name.
Type dtype_from(const Call& call, Type otherwise);
// An integer attribute that must be 1 or more.
int64_t positive_from(const Call& call, std::string_view attribute, std::optional<int64_t> otherwise = {});
// What another operator gives for these inputs and the call's attributes.
Tensor lower_as(std::string_view name, const Call& call, std::vector<Item> inputs);
// x, which must have this shape.
Tensor with_shape(Tensor x, const Shape& shape, std::string_view what);

}  // namespace marquet::core::onnx
