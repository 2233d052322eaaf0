#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/copy.cpp"
#include <hwy/foreach_target.h>

#include <utility>

#include "backends/cpu/simd/conversions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace marquet::core::cpu::HWY_NAMESPACE {
namespace {

// `move` is given two places and a number of lanes.
template <class From, class To, class Move>
HWY_INLINE void move_rows(Matrix from, Matrix to, int64_t rows, int64_t columns, const Move& move) {
  if (from.pitch == columns * sizeof(From) && to.pitch == columns * sizeof(To)) columns *= std::exchange(rows, 1);
  const int64_t whole = columns / lanes * lanes;
  for (int64_t row = 0; row < rows; ++row) {
    const From* const source = from.row<From>(row);
    To* const target = to.row<To>(row);
    for (int64_t column = 0; column < whole; column += lanes) move(source + column, target + column, lanes);
    if (whole < columns) move(source + whole, target + whole, columns - whole);
  }
}

void copy_rows(const Conversion& conversion, Matrix from, Matrix to, int64_t rows, int64_t columns) {
  switch (conversion.kind) {
    case Conversion::of_bytes:
      if (columns % 4 == 0) return copy_rows({Conversion::of_words}, from, to, rows, columns / 4);
      for (int64_t row = 0; row < rows; ++row) std::memcpy(to.row<std::byte>(row), from.row<std::byte>(row), columns);
      return;
    case Conversion::of_words:
      return move_rows<float, float>(
          from, to, rows, columns, [](const float* x, float* y, int64_t count) MARQUET_INLINED {
            count == lanes ? store(load(x), y) : store_some(load_some(x, count), y, count);
            asm("");  // Short rows would not repay the call to memcpy that a compiler makes of the loop.
          });
    case Conversion::u8_to_f32:
    case Conversion::i8_to_f32:
      return move_rows<uint8_t, float>(
          from, to, rows, columns,
          [is_signed = conversion.kind == Conversion::i8_to_f32](const uint8_t* x, float* y, int64_t count)
              MARQUET_INLINED {
                store_some(hn::ConvertTo(Floats(), as_ints(with_sign(load_bytes(x, count), is_signed))), y, count);
              });
    case Conversion::f32_to_bf16:
#if HWY_TARGET == HWY_AVX3
      move_rows<float, uint16_t>(from, to, rows, columns,
                                 [](const float* x, uint16_t* y, int64_t count) MARQUET_INLINED {
                                   Halves halves;
                                   asm("vcvtneps2bf16 %1, %0" : "=v"(halves.raw) : "v"(load_some(x, count).raw));
                                   store_some(halves, Narrow<uint16_t>(), y, count);
                                 });
#endif
      return;
    case Conversion::f32_to_codes:
      return move_rows<float, uint8_t>(
          from, to, rows, columns,
          [quantizer = conversion.quantizer](const float* x, uint8_t* y, int64_t count)
              MARQUET_INLINED { store_bytes(quantize(load_some(x, count), quantizer), y, count); });
  }
}

void add_copy(Kernels& kernels) { kernels.copy_rows = copy_rows; }

}  // namespace
}  // namespace marquet::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace marquet::core::cpu {
void add_copy_kernels(InstructionSet set, Kernels& kernels) { MARQUET_FOR_SET(set, add_copy)(kernels); }
}  // namespace marquet::core::cpu
#endif
