#pragma once

#include "onnx/call.hpp"
#include "ops/convert.hpp"
#include "ops/elementwise.hpp"
#include "ops/views.hpp"
#include "ops/window.hpp"

// What the files of the operator table share. Each reads a node's inputs and attributes, as its opset spells them,
// and calls the functions of ops/.
namespace marquet::core::onnx {

void add_attention_operators(OperatorTable& table);
void add_convolution_operators(OperatorTable& table);
void add_elementwise_operators(OperatorTable& table);
void add_generator_operators(OperatorTable& table);
void add_host_operators(OperatorTable& table);
void add_image_operators(OperatorTable& table);
void add_indexing_operators(OperatorTable& table);
void add_marquet_operators(OperatorTable& table);
void add_microsoft_attention_operators(OperatorTable& table);
void add_normalization_operators(OperatorTable& table);
void add_packing_operators(OperatorTable& table);
void add_product_operators(OperatorTable& table);
void add_quantized_operators(OperatorTable& table);
void add_recurrent_operators(OperatorTable& table);
void add_reduction_operators(OperatorTable& table);
void add_sequence_operators(OperatorTable& table);
void add_signal_operators(OperatorTable& table);
void add_view_operators(OperatorTable& table);

// An operator that gives its outputs itself, or returns its only one.
void add(OperatorTable& table, const char* name, void (*lower)(Call&));
void add(OperatorTable& table, const char* name, Tensor (*lower)(Call&));

// The contents of an input. Sizes stay symbolic; the others fix whatever they depend on.
Shape sizes_in(const Call& call, size_t input);
Expr size_in(const Call& call, size_t input);
Integers integers_in(const Call& call, size_t input);
int64_t integer_in(const Call& call, size_t input);
std::vector<double> reals_in(const Call& call, size_t input);
double real_in(const Call& call, size_t input);
// An input with one element, at rank 0.
Tensor scalar_in(const Call& call, size_t input);
// A list that was an attribute in early opsets and is an input in later ones.
std::optional<Shape> sizes_from(const Call& call, std::string_view attribute, size_t input);
std::optional<Integers> integers_from(const Call& call, std::string_view attribute, size_t input);
// Refuses a negative extent.
Shape checked_shape(const Call& call, Shape shape);
// A type attribute, in which 0 means that it is not set.
Type type_from(const Call& call, std::string_view attribute, Type otherwise);

// Swaps the last two axes if the attribute is set.
Tensor transposed_if(const Call& call, std::string_view attribute, Tensor x);
// x as [batch, heads, positions, width]. The attribute counts its heads if they are packed.
Tensor heads_from(const Call& call, std::string_view attribute, Tensor x);
// Keys or values appended to those in an input, if it is given.
Tensor after_past(const Call& call, size_t input, Tensor x);
// The strides, dilations and padding of a convolution or pool over x, with auto_pad resolved.
Window window_from(const Call& call, Tensor x, Window kernel);
Window convolution_window_from(const Call& call, Tensor x, Tensor weights);
// The pads attribute alone.
Window with_pads(const Call& call, Window window);
// A function of floats by its operator's name, such as "LeakyRelu". It takes its parameters from the front of the
// lists, and its defaults when they run out.
Unary activation_named(std::string_view name, std::vector<double>& alphas, std::vector<double>& betas);

}  // namespace marquet::core::onnx
