#pragma once

#include "ops/builder.hpp"

namespace marquet::core {

// The f32 numbers in a vector of bytes that holds GGUF's quantized blocks, of a format such as "gguf:q4_0".
Tensor decode_blocks(Tensor bytes, std::string_view format, const Shape& shape);

}  // namespace marquet::core
