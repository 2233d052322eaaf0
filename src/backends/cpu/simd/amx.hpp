#pragma once

#include "backends/cpu/simd/kernels.hpp"

namespace marquet::core::cpu {

// Products on x86's tile registers. They read and write whole tiles, so input, earlier sums and any output that no
// tail writes have room for a multiple of `amx_rows` evenly spaced rows. Of a Finish they take only a bias, and only if
// there are no earlier sums.
constexpr int64_t amx_rows = 16;
void multiply_bf16_tiles(const Product& product);
void multiply_byte_tiles(const Product& product);

}  // namespace marquet::core::cpu
