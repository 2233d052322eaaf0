#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/winograd.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace marquet::core::cpu::HWY_NAMESPACE {
namespace {

// F(4, 3) interpolates at 0, infinity, and plus and minus these. They give less error than 1 and 2.
constexpr float a = 0.625, b = 1.5;

// The transforms along one axis. The points are in the order 0, a, -a, b, -b, infinity; or 0, 1, -1, infinity.
HWY_INLINE void transform(const Vector (&x)[3], Vector (&y)[6]) {
  const Vector near_even = hn::MulAdd(splat(a * a), x[2], x[0]), far_even = hn::MulAdd(splat(b * b), x[2], x[0]);
  const Vector near_norm = splat(2 * a * a * (a * a - b * b)), far_norm = splat(2 * b * b * (b * b - a * a));
  y[0] = x[0] / splat(a * a * b * b);
  y[1] = hn::MulAdd(splat(a), x[1], near_even) / near_norm;
  y[2] = hn::NegMulAdd(splat(a), x[1], near_even) / near_norm;
  y[3] = hn::MulAdd(splat(b), x[1], far_even) / far_norm;
  y[4] = hn::NegMulAdd(splat(b), x[1], far_even) / far_norm;
  y[5] = x[2];
}

HWY_INLINE void transform(const Vector (&x)[6], Vector (&y)[3]) {
  y[0] = x[0] * splat(a * a * b * b);
  y[1] = (x[1] - x[2]) * splat(a * (a * a - b * b));
  y[2] = x[5];
}

HWY_INLINE void transform(const Vector (&x)[6], Vector (&y)[6]) {
  y[0] = hn::MulAdd(splat(a * a * b * b), x[0], hn::NegMulAdd(splat(a * a + b * b), x[2], x[4]));
  const Vector near_even = hn::NegMulAdd(splat(b * b), x[2], x[4]), near_odd = hn::NegMulAdd(splat(b * b), x[1], x[3]);
  y[1] = hn::MulAdd(splat(a), near_odd, near_even);
  y[2] = hn::NegMulAdd(splat(a), near_odd, near_even);
  const Vector far_even = hn::NegMulAdd(splat(a * a), x[2], x[4]), far_odd = hn::NegMulAdd(splat(a * a), x[1], x[3]);
  y[3] = hn::MulAdd(splat(b), far_odd, far_even);
  y[4] = hn::NegMulAdd(splat(b), far_odd, far_even);
  y[5] = hn::MulAdd(splat(a * a * b * b), x[1], hn::NegMulAdd(splat(a * a + b * b), x[3], x[5]));
}

HWY_INLINE void transform(const Vector (&x)[6], Vector (&y)[4]) {
  const Vector near_even = x[1] + x[2], near_odd = x[1] - x[2], far_even = x[3] + x[4], far_odd = x[3] - x[4];
  y[0] = x[0] + near_even + far_even;
  y[1] = hn::MulAdd(splat(a), near_odd, splat(b) * far_odd);
  y[2] = hn::MulAdd(splat(a * a), near_even, splat(b * b) * far_even);
  y[3] = hn::MulAdd(splat(a * a * a), near_odd, hn::MulAdd(splat(b * b * b), far_odd, x[5]));
}

HWY_INLINE void transform(const Vector (&x)[3], Vector (&y)[4]) {
  y[0] = hn::Neg(x[0]);
  y[1] = (x[0] + x[2] + x[1]) * splat(0.5);
  y[2] = (x[0] + x[2] - x[1]) * splat(0.5);
  y[3] = x[2];
}

HWY_INLINE void transform(const Vector (&x)[4], Vector (&y)[3]) {
  y[0] = hn::Neg(x[0]);
  y[1] = x[1] - x[2];
  y[2] = x[3];
}

HWY_INLINE void transform(const Vector (&x)[4], Vector (&y)[4]) {
  y[0] = x[2] - x[0];
  y[1] = x[2] + x[1];
  y[2] = x[2] - x[1];
  y[3] = x[3] - x[1];
}

HWY_INLINE void transform(const Vector (&x)[4], Vector (&y)[2]) {
  y[0] = x[0] + x[1] + x[2];
  y[1] = x[1] - x[2] + x[3];
}

// Gives `use` each column of the transformed square.
template <int inputs, int outputs, class Use>
HWY_INLINE void transform_columns(const Square& from, const Use& use) {
  Vector half[outputs][inputs];
  MARQUET_UNROLL for (int row = 0; row < inputs; ++row) {
    Vector x[inputs], y[outputs];
    MARQUET_UNROLL for (int i = 0; i < inputs; ++i) x[i] = load(from.data + row * from.down + i * from.across);
    transform(x, y);
    MARQUET_UNROLL for (int i = 0; i < outputs; ++i) half[i][row] = y[i];
  }
  MARQUET_UNROLL for (int column = 0; column < outputs; ++column) {
    Vector y[outputs];
    transform(half[column], y);
    use(column, y);
  }
}

template <int inputs, int outputs>
void transform_square(const Square& source, const Square& target, int64_t vectors) {
  Square from = source, to = target;
  for (int64_t vector = 0; vector < vectors; ++vector, from.data += vector_bytes, to.data += vector_bytes) {
    transform_columns<inputs, outputs>(from, [&](int column, const Vector(&y)[outputs]) MARQUET_INLINED {
      MARQUET_UNROLL for (int i = 0; i < outputs; ++i) store(y[i], to.data + i * to.down + column * to.across);
    });
  }
}

template <int side>
bool finish_line(const Square& source, const Product& line, int64_t width) {
  const Finish finish = line.finish;
  const int64_t height = line.rows / width, columns = line.columns;
  Vector corners = splat(0);  // Between them, they depend on everything.
  for (int64_t left = 0; left < width; left += side) {
    for (int64_t first = 0; first < columns; first += lanes) {
      const int64_t count = std::min(lanes, columns - first);
      const Square from{source.data + left / side * line.pitch + first * 4, source.down, source.across};
      const Vector bias = finish.bias != nullptr ? load_some(finish.bias + first * 4, count) : splat(-0.0F);
      const Rows output = line.output + first * 4, residual = finish.residual;
      transform_columns<side + 2, side>(from, [&](int column, const Vector(&y)[side]) MARQUET_INLINED {
        if (column % (side - 1) == 0) corners += y[0] + y[side - 1];
        if (left + column >= width) return;
        MARQUET_UNROLL for (int i = 0; i < side; ++i) {
          if (i >= height) break;
          const int64_t row = i * width + left + column;
          Vector x = y[i] + bias;
          if (finish.residual.base != nullptr) x += load_some(residual.row<float>(row) + first, count);
          if (finish.clamps) x = finish.is_gated ? gated(x, finish) : clamped(x, finish);
          store_some(x, output.row<float>(row), count);
        }
      });
    }
  }
  return hn::AllTrue(Floats(), hn::IsFinite(corners));
}

WinogradTransform weight_transform(int64_t side) { return side == 4 ? transform_square<3, 6> : transform_square<3, 4>; }
WinogradTransform tap_transform(int64_t side) { return side == 4 ? transform_square<6, 3> : transform_square<4, 3>; }
WinogradTransform input_transform(int64_t side) { return side == 4 ? transform_square<6, 6> : transform_square<4, 4>; }
WinogradOutput output_transform(int64_t side) { return side == 4 ? finish_line<4> : finish_line<2>; }

void add_winograd(Kernels& kernels) {
  kernels.winograd_weights = weight_transform;
  kernels.winograd_taps = tap_transform;
  kernels.winograd_input = input_transform;
  kernels.winograd_output = output_transform;
}

}  // namespace
}  // namespace marquet::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace marquet::core::cpu {
void add_winograd_kernels(InstructionSet set, Kernels& kernels) { MARQUET_FOR_SET(set, add_winograd)(kernels); }
}  // namespace marquet::core::cpu
#endif
