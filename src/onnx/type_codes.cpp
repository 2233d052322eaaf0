#include "onnx/type_codes.hpp"

#include <algorithm>

namespace marquet::core::onnx {
namespace {

struct Code {
  int number;
  Type type;
};

constexpr Code codes[] = {{1, f32},     {2, u8},          {3, i8},      {4, u16},       {5, i16},
                          {6, i32},     {7, i64},         {9, boolean}, {10, f16},      {11, f64},
                          {12, u32},    {13, u64},        {16, bf16},   {17, f8e4m3fn}, {18, f8e4m3fnuz},
                          {19, f8e5m2}, {20, f8e5m2fnuz}, {21, u4},     {22, i4},       {23, f4e2m1},
                          {24, f8e8m0}, {25, u2},         {26, i2},     {27, f6e2m3},   {28, f6e3m2}};
static_assert(std::size(codes) == u2 + 1, "every type has a code");

}  // namespace

Type type_of_code(int64_t code) {
  require(code != 8, "strings are not supported: Marquet computes on numbers only");
  require(code != 14 && code != 15, "complex numbers are not supported; hold the two parts on an axis of size 2");
  const Code* found = std::ranges::find(codes, code, &Code::number);
  require(found != std::end(codes), "element type {} is not one that ONNX defines", code);
  return found->type;
}

int code_of_type(Type type) { return std::ranges::find(codes, type, &Code::type)->number; }

}  // namespace marquet::core::onnx
