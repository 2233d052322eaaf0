#pragma once

#include "ops/window.hpp"

// Products return their sums as GraphBuilder::contract does: f32 for f16 and bf16, and i32 for 8-bit integers.
// The caller adds any bias and then converts, so that the result is rounded once.
namespace marquet::core {

// NumPy's matmul.
Tensor matmul(Tensor left, Tensor right);
// x is [batch, channels, spatial...] and weights are [outputs, channels / groups, kernel...].
// The padding holds `fill`, or zero.
Tensor convolution(Tensor x, Tensor weights, Window window, int64_t groups = 1, std::optional<Tensor> fill = {});
// Weights are [channels, outputs / groups, kernel...]. The window's padding is cut from the result; if negative, it
// extends the result.
Tensor transposed_convolution(Tensor x, Tensor weights, Window window, int64_t groups = 1);
// Offsets are [batch, offset groups * taps * spatial rank, positions...], and the mask has one value for each tap.
Tensor deformable_convolution(Tensor x, Tensor weights, Tensor offsets, std::optional<Tensor> mask, Window window,
                              int64_t groups = 1, int64_t offset_groups = 1);
// Adds a bias, if there is one, along an axis of the sums and converts them to `type`.
Tensor add_bias(Tensor sums, std::optional<Tensor> bias, int64_t axis, Type type);

// The same products of 8-bit integers less their zero points, exactly. A zero point has one element, or one for each
// row of `left`, column of `right` or output channel of `weights`.
Tensor integer_matmul(Tensor left, Tensor right, std::optional<Tensor> left_zero, std::optional<Tensor> right_zero);
Tensor integer_convolution(Tensor x, Tensor weights, std::optional<Tensor> x_zero, std::optional<Tensor> weights_zero,
                           const Window& window, int64_t groups = 1);

// NumPy's einsum, in the inputs' type.
Tensor einsum(std::string_view equation, const std::vector<Tensor>& inputs);
// Of each square matrix in the last two axes, in its type.
Tensor determinant(Tensor x);

}  // namespace marquet::core
