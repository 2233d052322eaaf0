#pragma once

#include "backends/cpu/simd/kernels.hpp"

namespace marquet::core::cpu {

// Products on x86's tile registers, in one pass and with a tail. Of a Finish they take only a bias. A tile is
// `amx_rows` evenly spaced rows, so they may read that many steps beyond the last row of input.
constexpr int64_t amx_rows = 16;
void multiply_bf16_tiles(const Product& product);
void multiply_byte_tiles(const Product& product);

}  // namespace marquet::core::cpu
