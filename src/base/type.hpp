#pragma once

#include <cstddef>
#include <marquet/types.hpp>
#include <string_view>

#include "base/error.hpp"

namespace marquet {
// NumPy's name for the type, such as "float32".
std::string_view to_string(Type type);
}  // namespace marquet

namespace marquet::core {

// Accepts NumPy's names and the short ones ("f32").
Type parse_type(std::string_view name);

// Bytes in memory. Types narrower than a byte are unpacked when read from a file.
size_t size_of(Type type);
// Bits that carry the value.
int bit_width(Type type);
bool is_float(Type type);
bool is_integer(Type type);
bool is_signed(Type type);
inline bool is_byte(Type type) { return type == i8 || type == u8; }

// What kernels see in memory: 8-, 4- and 2-bit floats are their codes in a u8, and narrow integers are i8 or u8.
Type storage_type(Type type);
// What kernels compute in: the storage type, with f16 and bf16 widened to f32.
Type register_type(Type type);

uint16_t to_f16_bits(float value);
uint16_t to_bf16_bits(float value);
float from_f16_bits(uint16_t bits);
float from_bf16_bits(uint16_t bits);

}  // namespace marquet::core

template <>
struct fmt::formatter<marquet::Type> : marquet::core::FormatByToString {};
