#pragma once

#include "ops/convert.hpp"

namespace marquet::core {

// real = (code - zero_point) * scale. Both broadcast against the tensor.
struct Quantization {
  Tensor scale;
  std::optional<Tensor> zero_point = {};
};

// Divides in the scale's precision, rounds ties to even and saturates.
Tensor quantize(Tensor x, const Quantization& quantization, Type type, Narrowing narrowing = {});
Tensor dequantize(Tensor x, const Quantization& quantization, Type type);
// Sums of products, whose unit is `step`, as codes of the zero point's type. One multiplication does both scalings.
Tensor requantize(Tensor sums, Tensor step, const Quantization& quantization);
// The u8 scale and zero point that just cover zero and all of x.
Quantization fit_quantization(Tensor x);

}  // namespace marquet::core
