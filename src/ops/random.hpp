#pragma once

#include "ops/builder.hpp"

// Random numbers are a hash of the seed and the position, so every run and every device gives the same ones.
namespace marquet::core {

// f32 values in [0, 1).
Tensor random_uniform(GraphBuilder& builder, const Shape& shape, uint64_t seed);
// f32 values with mean 0 and variance 1.
Tensor random_normal(GraphBuilder& builder, const Shape& shape, uint64_t seed);

}  // namespace marquet::core
