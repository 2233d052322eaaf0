#include "base/type.hpp"

#include <bit>
#include <cmath>

namespace marquet {
namespace {

struct TypeFacts {
  std::string_view name, short_name;
  int bits;
  char family;  // f: float, i: signed, u: unsigned, b: boolean
};

// In the order of the enumeration.
constexpr TypeFacts facts[] = {
    {"bool", "boolean", 8, 'b'},
    {"int8", "i8", 8, 'i'},
    {"uint8", "u8", 8, 'u'},
    {"int16", "i16", 16, 'i'},
    {"uint16", "u16", 16, 'u'},
    {"int32", "i32", 32, 'i'},
    {"uint32", "u32", 32, 'u'},
    {"int64", "i64", 64, 'i'},
    {"uint64", "u64", 64, 'u'},
    {"float16", "f16", 16, 'f'},
    {"bfloat16", "bf16", 16, 'f'},
    {"float32", "f32", 32, 'f'},
    {"float64", "f64", 64, 'f'},
    {"float8_e4m3fn", "f8e4m3fn", 8, 'f'},
    {"float8_e4m3fnuz", "f8e4m3fnuz", 8, 'f'},
    {"float8_e5m2", "f8e5m2", 8, 'f'},
    {"float8_e5m2fnuz", "f8e5m2fnuz", 8, 'f'},
    {"float8_e8m0fnu", "f8e8m0", 8, 'f'},
    {"float6_e2m3fn", "f6e2m3", 6, 'f'},
    {"float6_e3m2fn", "f6e3m2", 6, 'f'},
    {"float4_e2m1fn", "f4e2m1", 4, 'f'},
    {"int4", "i4", 4, 'i'},
    {"uint4", "u4", 4, 'u'},
    {"int2", "i2", 2, 'i'},
    {"uint2", "u2", 2, 'u'},
};

}  // namespace

std::string_view to_string(Type type) { return facts[type].name; }

namespace core {

Type parse_type(std::string_view name) {
  std::vector<std::string_view> names;
  for (const TypeFacts& entry : facts) {
    if (name == entry.name || name == entry.short_name) return static_cast<Type>(&entry - facts);
    names.push_back(entry.name);
  }
  fail("\"{}\" is not an element type; the types are {}", name, names);
}

size_t size_of(Type type) { return (facts[type].bits + 7) / 8; }
int bit_width(Type type) { return facts[type].bits; }
bool is_float(Type type) { return facts[type].family == 'f'; }
bool is_integer(Type type) { return facts[type].family == 'i' || facts[type].family == 'u'; }
bool is_signed(Type type) { return facts[type].family == 'i' || is_float(type); }

Type storage_type(Type type) {
  if (type <= f64) return type;
  return facts[type].family == 'i' ? i8 : u8;
}

Type register_type(Type type) { return type == f16 || type == bf16 ? f32 : storage_type(type); }

uint16_t to_f16_bits(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t sign = bits >> 16 & 0x8000, magnitude = bits & 0x7FFFFFFF;
  if (magnitude > 0x7F800000) return sign | 0x7E00 | (magnitude >> 13 & 0x3FF);
  if (magnitude >= 0x477FF000) return sign | 0x7C00;
  // Below 2^-14 the spacing is 2^-24, which is that of floats just above 0.5: the addition does the rounding.
  if (magnitude < 0x38800000) return sign | (std::bit_cast<uint32_t>(std::fabs(value) + 0.5F) & 0x7FF);
  return sign | (magnitude - 0x38000000 + 0xFFF + (magnitude >> 13 & 1)) >> 13;
}

uint16_t to_bf16_bits(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (std::isnan(value)) return bits >> 16 | 0x40;
  return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

float from_f16_bits(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16, magnitude = (bits & 0x7FFFU) << 13;
  if ((bits & 0x7C00) == 0x7C00) return std::bit_cast<float>(sign | 0x7F800000 | magnitude);
  return std::bit_cast<float>(sign | magnitude) * 0x1p112F;
}

float from_bf16_bits(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

}  // namespace core
}  // namespace marquet
