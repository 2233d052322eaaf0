#pragma once

#include <cstddef>
#include <cstdint>

// What a model may ask for. docs/limits.md explains each.
namespace marquet::core::onnx::limits {

inline constexpr int64_t newest_opset = 29;
inline constexpr size_t rank = 32;
inline constexpr int nesting = 64;                      // Of subgraphs and function calls together.
inline constexpr int64_t nodes = 1'000'000;             // After functions are expanded, counting the calls too.
inline constexpr int64_t expansion = int64_t{1} << 30;  // Bytes that a model may take beyond 8 times its files' size.

}  // namespace marquet::core::onnx::limits
