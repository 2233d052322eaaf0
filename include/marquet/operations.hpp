#pragma once

#include <marquet/builder.hpp>

/// Names for the common calls of marquet::op, which reaches every other operator as well.
namespace marquet {

// Elementwise work. Shapes broadcast as in NumPy, and types must match.
inline Value operator+(const Value& left, const Argument& right) { return op("Add", {left, right}); }
inline Value operator+(double left, const Value& right) { return op("Add", {left, right}); }
inline Value operator-(const Value& left, const Argument& right) { return op("Sub", {left, right}); }
inline Value operator-(double left, const Value& right) { return op("Sub", {left, right}); }
inline Value operator*(const Value& left, const Argument& right) { return op("Mul", {left, right}); }
inline Value operator*(double left, const Value& right) { return op("Mul", {left, right}); }
inline Value operator/(const Value& left, const Argument& right) { return op("Div", {left, right}); }
inline Value operator/(double left, const Value& right) { return op("Div", {left, right}); }
inline Value operator-(const Value& x) { return op("Neg", {x}); }
inline Value less(const Argument& left, const Argument& right) { return op("Less", {left, right}); }
inline Value greater(const Argument& left, const Argument& right) { return op("Greater", {left, right}); }
inline Value equal(const Argument& left, const Argument& right) { return op("Equal", {left, right}); }
inline Value minimum(const Argument& left, const Argument& right) { return op("Min", {left, right}); }
inline Value maximum(const Argument& left, const Argument& right) { return op("Max", {left, right}); }
inline Value clip(const Value& x, const Argument& low, const Argument& high) { return op("Clip", {x, low, high}); }
inline Value abs(const Value& x) { return op("Abs", {x}); }
inline Value exp(const Value& x) { return op("Exp", {x}); }
inline Value sqrt(const Value& x) { return op("Sqrt", {x}); }
inline Value tanh(const Value& x) { return op("Tanh", {x}); }
inline Value relu(const Value& x) { return op("Relu", {x}); }
inline Value sigmoid(const Value& x) { return op("Sigmoid", {x}); }
inline Value astype(const Value& x, Type type) { return op("reorder", {x}, {{"dtype", type}}); }

/// x * factor + bias. Attribute: `dtype`.
inline Value scale(const Value& x, const Argument& factor, const Argument& bias = {}, const Attributes& options = {}) {
  return op("scale", {x, factor, bias}, options);
}
/// `then` where the mask, of any type, is not zero. `broadcast` is "numpy" or "none".
inline Value select(const Value& mask, const Argument& then, const Argument& otherwise,
                    const std::string& broadcast = "numpy") {
  return op("select", {mask, then, otherwise}, {{"broadcast", broadcast}});
}
/// FakeQuantize: `levels` even steps between the input bounds, spread between the output bounds.
inline Value quantize(const Value& x, const Argument& in_low, const Argument& in_high, const Argument& out_low,
                      const Argument& out_high, std::int64_t levels, Type type = f32) {
  return op("quantize", {astype(x, f32), in_low, in_high, out_low, out_high}, {{"levels", levels}, {"dtype", type}});
}

// Moving elements.
inline Value crop(const Value& x, Integers offsets, Integers size) {
  return op("crop", {x}, {{"offsets", std::move(offsets)}, {"size", std::move(size)}});
}
/// `mode` is "constant", "edge", "mirror" or "mirror_101".
inline Value border(const Value& x, Integers before, Integers after, const std::string& mode = "constant",
                    const Argument& value = {}) {
  return op("border", {x, value}, {{"before", std::move(before)}, {"after", std::move(after)}, {"mode", mode}});
}
/// `mode` is "blocks_first" or "depth_first".
inline Value depth_to_space(const Value& x, std::int64_t block_size, const std::string& mode = "blocks_first") {
  return op("depth_to_space", {x}, {{"block_size", block_size}, {"mode", mode}});
}
/// Attributes: `dtype`, `pad_before`, `pad_after`, and `mean_mode`, which is "subtract", "multiply" or "divide".
inline Value reorder(const Value& x, Format format, const Argument& mean = {}, Attributes options = {}) {
  options.emplace("format", std::string(format_name(format)));
  return op("reorder", {x, mean}, options);
}
inline Value reshape(const Value& x, Integers shape) { return op("Reshape", {x, std::move(shape)}); }
/// Axis n of the result is axis order[n] of x.
inline Value transpose(const Value& x, Integers order) { return op("Transpose", {x}, {{"perm", std::move(order)}}); }
inline Values split(const Value& x, std::int64_t axis, const Integers& sizes) {
  return x.builder().op("Split", {x, sizes}, {{"axis", axis}}, static_cast<int>(sizes.size()));
}
inline Value concat(const Values& parts, std::int64_t axis) {
  return op("Concat", Arguments(parts.begin(), parts.end()), {{"axis", axis}});
}

// Layers. Their attributes are those of ONNX's Conv, ConvTranspose, MaxPool and AveragePool.
/// Sums of 8-bit integers are exact, and come as i32, or as f32 after a bias of floats.
inline Value conv(const Value& x, const Value& weights, const Argument& bias = {}, const Attributes& options = {}) {
  return op("conv", {x, weights, bias}, options);
}
inline Value deconvolution(const Value& x, const Value& weights, const Argument& bias = {},
                           const Attributes& options = {}) {
  return op("ConvTranspose", {x, weights, bias}, options);
}
/// Weights are [outputs, inputs], and x is flattened after its batch axis.
inline Value fully_connected(const Value& x, const Value& weights, const Argument& bias = {}) {
  return op("fully_connected", {x, weights, bias});
}
inline Value matmul(const Value& left, const Value& right) { return op("MatMul", {left, right}); }
inline Value max_pool(const Value& x, Integers kernel, Attributes options = {}) {
  options.emplace("kernel_shape", std::move(kernel));
  return op("MaxPool", {x}, options);
}
inline Value average_pool(const Value& x, Integers kernel, Attributes options = {}, bool count_padding = false) {
  options.insert({{"kernel_shape", std::move(kernel)}, {"count_include_pad", count_padding ? 1 : 0}});
  return op("AveragePool", {x}, options);
}
inline Value softmax(const Value& x, std::int64_t axis = -1) { return op("Softmax", {x}, {{"axis", axis}}); }
inline Value sum(const Value& x, Integers axes, bool keep_axes = false) {
  return op("ReduceSum", {x, std::move(axes)}, {{"keepdims", keep_axes ? 1 : 0}});
}
inline Value mean(const Value& x, Integers axes, bool keep_axes = false) {
  return op("ReduceMean", {x, std::move(axes)}, {{"keepdims", keep_axes ? 1 : 0}});
}

}  // namespace marquet
