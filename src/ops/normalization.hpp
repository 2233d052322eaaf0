#pragma once

#include "ops/builder.hpp"

namespace marquet::core {

// Softmax, standardisation and their kin over any axes, in x's type.
Tensor normalize(Tensor x, Normalize::Kind kind, const Integers& axes, double epsilon = 0);

// Applied after normalising, before the result is rounded to x's type.
struct Affine {
  std::optional<Tensor> gain = {}, bias = {};
};
// Layer or RMS normalisation over the axes from `first_axis` on. The gain and bias broadcast against x.
Tensor layer_norm(Tensor x, Normalize::Kind kind, int64_t first_axis, double epsilon, const Affine& affine = {});
// These take [batch, channels, ...] and vectors with one element for each channel.
// Instance normalisation has as many groups as channels.
Tensor group_norm(Tensor x, Expr groups, double epsilon, const Affine& affine = {});
Tensor batch_norm(Tensor x, Tensor mean, Tensor variance, double epsilon, const Affine& affine = {});

// The mean and the population variance, unrounded and with the axes kept.
std::pair<Tensor, Tensor> moments(Tensor x, const Integers& axes);
// x / (bias + alpha / size * the sum of squares over `size` neighbouring channels) ^ beta.
Tensor local_response_norm(Tensor x, int64_t size, double alpha, double beta, double bias);

}  // namespace marquet::core
