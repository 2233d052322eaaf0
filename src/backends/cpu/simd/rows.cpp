#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/rows.cpp"
#include <hwy/foreach_target.h>

#include <cmath>
#include <utility>

#include "backends/cpu/simd/conversions-inl.h"

HWY_BEFORE_NAMESPACE();
namespace marquet::core::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE void transpose_square(Vector (&square)[lanes]) {
#if HWY_TARGET != HWY_SCALAR
  // Each round moves one bit from an element's column number to its row number.
  MARQUET_UNROLL for (int round = 1; round < lanes; round *= 2) {
    Vector next[lanes];
    MARQUET_UNROLL for (int i = 0; i < lanes / 2; ++i) {
      next[i] = hn::ConcatEven(Floats(), square[2 * i + 1], square[2 * i]);
      next[i + lanes / 2] = hn::ConcatOdd(Floats(), square[2 * i + 1], square[2 * i]);
    }
    MARQUET_UNROLL for (int i = 0; i < lanes; ++i) square[i] = next[i];
  }
#else
  static_cast<void>(square);
#endif
}

constexpr int64_t line_bytes = 64;

// Narrow elements pass through whole lanes.
template <class T, bool streams>
HWY_INLINE void transpose_block(Rows from, Rows to, int64_t row, int64_t column, int64_t height, int64_t width) {
  Vector square[lanes];
  MARQUET_UNROLL for (int i = 0; i < lanes; ++i) {
    if constexpr (sizeof(T) == 4) {
      square[i] = i < height ? load_some(from.row<T>(row + i) + column, width) : splat(0);
    } else {
      square[i] = as_floats(hn::PromoteTo(Ints(), hn::LoadU(Narrow<T>(), from.row<T>(row + i) + column)));
    }
  }
  transpose_square(square);
  MARQUET_UNROLL for (int i = 0; i < lanes; ++i) {
    if constexpr (sizeof(T) == 4) {
      if (streams) hn::Stream(square[i], Floats(), to.row<T>(column + i) + row);
      if (!streams && i < width) store_some(square[i], to.row<T>(column + i) + row, height);
    } else {
      hn::StoreU(narrowed<T>(square[i]), Narrow<T>(), to.row<T>(column + i) + row);
    }
  }
}

// It reads a few rows from end to end, since the processor follows only so many streams by itself.
template <class T>
void transpose(Rows from, Rows to, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; row += lanes) {
    for (int64_t column = 0; column < columns; column += lanes) {
      const int64_t height = std::min(lanes, rows - row), width = std::min(lanes, columns - column);
      if (height == lanes && width == lanes) {
        transpose_block<T, false>(from, to, row, column, lanes, lanes);
      } else if (sizeof(T) == 4) {
        transpose_block<T, false>(from, to, row, column, height, width);
      } else {
        for (int64_t r = row; r < row + height; ++r) {
          for (int64_t c = column; c < column + width; ++c) to.row<T>(c)[r] = from.row<T>(r)[c];
        }
      }
    }
  }
}

void transpose_streamed(Rows from, Rows to, int64_t rows, int64_t columns) {
  uintptr_t addresses = 0;
  for (int64_t column = 0; column < columns; ++column) addresses |= reinterpret_cast<uintptr_t>(to.row<float>(column));
  if (vector_bytes != line_bytes || addresses % line_bytes != 0 || (rows | columns) % lanes != 0)
    return transpose<float>(from, to, rows, columns);
  // What is read a few blocks later.
  const Rows ahead = from + 4 * (columns > lanes ? vector_bytes : lanes * (from.offsets[1] - from.offsets[0]));
  for (int64_t row = 0; row < rows; row += lanes) {
    for (int64_t column = 0; column < columns; column += lanes) {
      MARQUET_UNROLL for (int i = 0; i < lanes; ++i) __builtin_prefetch(ahead.row<float>(row + i) + column, 0, 2);
      transpose_block<float, true>(from, to, row, column, lanes, lanes);
    }
  }
}

void transpose_narrow(int64_t size, Rows from, Rows to, int64_t rows, int64_t columns) {
  (size == 1 ? transpose<uint8_t> : transpose<uint16_t>)(from, to, rows, columns);
}

void stream(const std::byte* from, int64_t bytes, std::byte* to) {
  const int64_t head = std::min<int64_t>(bytes, -reinterpret_cast<uintptr_t>(to) % line_bytes);
  const int64_t tail = head + (bytes - head) / line_bytes * line_bytes;
  // The lines that it shares with its neighbours are stored as usual, and would hold up all the rest.
  __builtin_prefetch(to + 3 * bytes, 1);
  if (head > 0) std::memcpy(to, from, head);
  for (int64_t i = head; i < tail; i += vector_bytes)
    hn::Stream(load(from + i), Floats(), reinterpret_cast<float*>(to + i));
  if (tail < bytes) std::memcpy(to + tail, from + tail, bytes - tail);
}

// An extreme that may overlook NaN is quicker.
template <Fold fold, bool keeps_nan = true>
struct Folder {
  static constexpr float identity = std::array{0.0F, 1.0F, HUGE_VALF, -HUGE_VALF}[static_cast<int>(fold)];

  static HWY_INLINE Vector apply(Vector x, Vector y) {
    if (fold == Fold::add) return x + y;
    if (fold == Fold::multiply) return x * y;
    if (!keeps_nan) return fold == Fold::minimum ? hn::Min(x, y) : hn::Max(x, y);
    return fold == Fold::minimum ? minimum(x, y) : maximum(x, y);
  }

  // Folds element(0) to element(count - 1) in four independent chains.
  template <class Element>
  static HWY_INLINE Vector over(int64_t count, const Element& element) {
    Vector parts[4] = {splat(identity), splat(identity), splat(identity), splat(identity)};
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) {
      MARQUET_UNROLL for (int part = 0; part < 4; ++part) parts[part] = apply(parts[part], element(i + part));
    }
    for (; i < count; ++i) parts[0] = apply(parts[0], element(i));
    return apply(apply(parts[0], parts[1]), apply(parts[2], parts[3]));
  }

  // Folds function(x) over a row. Every lane of the result has the total. Lanes past the end are NaN.
  template <class Function>
  static HWY_INLINE Vector across(const float* row, int64_t count, const Function& function) {
    Vector total = over(count / lanes, [&](int64_t i) HWY_ATTR { return function(load(row + i * lanes)); });
    if (const int64_t rest = count % lanes; rest > 0) {
      const auto exists = hn::FirstN(Floats(), rest);
      const Vector last = function(hn::IfThenElse(exists, load_some(row + count - rest, rest), splat(NAN)));
      total = apply(total, hn::IfThenElse(exists, last, splat(identity)));
    }
    return of_lanes(total);
  }

  static HWY_INLINE Vector of_lanes(Vector total) {
    if (keeps_nan && fold >= Fold::minimum && hn::AllFalse(Floats(), hn::IsNaN(total)))
      return Folder<fold, false>::with_all_partners(total);
    return with_all_partners(total);
  }

  static HWY_INLINE Vector with_all_partners(Vector total) {
    MARQUET_UNROLL for (int distance = 1; distance < lanes; distance *= 2) {
      const auto partners = hn::Xor(hn::Iota(Ints(), 0), hn::Set(Ints(), distance));
      total = apply(total, hn::TableLookupLanes(total, hn::IndicesFromVec(Floats(), partners)));
    }
    return total;
  }

  // It sweeps across a few rows at a time, so that each is read in order.
  static void fold_down(Matrix values, int64_t rows, int64_t columns, float* totals) {
    constexpr int64_t widest = 1024, together = 8;
    Vector parts[widest / lanes];
    for (int64_t first = 0; first < columns; first += widest) {
      const int64_t end = std::min(columns, first + widest);
      for (int64_t row = 0; row < rows; row += together) {
        const int64_t count = std::min(together, rows - row);
        for (int64_t column = first; column < end; column += lanes) {
          const int64_t width = std::min(lanes, end - column);
          const auto element = [&](int64_t i)
                                   HWY_ATTR { return load_some(values.row<float>(row + i) + column, width); };
          Vector total = count == together ? over(together, element) : over(count, element);
          Vector& part = parts[(column - first) / lanes];
          part = total = row > 0 ? apply(part, total) : total;
          if (row + count == rows) store_some(apply(load_some(totals + column, width), total), totals + column, width);
        }
      }
    }
  }

  // A sum beside a quick extreme tells whether that may have overlooked a NaN.
  static HWY_INLINE Vector row_total(const float* row, int64_t columns) {
    const auto same = [](Vector x) HWY_ATTR { return x; };
    if (fold == Fold::add || fold == Fold::multiply || columns < 8 * lanes) return across(row, columns, same);
    using Quick = Folder<fold, false>;
    Vector extremes[4], sums[4];
    MARQUET_UNROLL for (int part = 0; part < 4; ++part) extremes[part] = splat(identity), sums[part] = splat(0);
    for (int64_t i = 0; i < columns; i += 4 * lanes) {
      // The last vectors may overlap those before.
      const float* const next = row + std::min(i, columns - 4 * lanes);
      MARQUET_UNROLL for (int part = 0; part < 4; ++part) {
        const Vector x = load(next + part * lanes);
        extremes[part] = Quick::apply(extremes[part], x);
        sums[part] += x;
      }
    }
    if (!hn::AllFalse(Floats(), hn::IsNaN(sums[0] + sums[1] + sums[2] + sums[3]))) return across(row, columns, same);
    return Quick::of_lanes(
        Quick::apply(Quick::apply(extremes[0], extremes[1]), Quick::apply(extremes[2], extremes[3])));
  }

  static void fold_across(Matrix values, int64_t rows, int64_t columns, float* totals) {
    for (int64_t row = 0; row < rows; ++row) {
      totals[row] = hn::GetLane(apply(splat(totals[row]), row_total(values.row<float>(row), columns)));
    }
  }
};
using Sum = Folder<Fold::add>;
using Largest = Folder<Fold::maximum>;

void fold_down(Fold fold, Matrix values, int64_t rows, int64_t columns, float* totals) {
  constexpr std::array kernels{Sum::fold_down, Folder<Fold::multiply>::fold_down, Folder<Fold::minimum>::fold_down,
                               Largest::fold_down};
  kernels[static_cast<int>(fold)](values, rows, columns, totals);
}

void fold_across(Fold fold, Matrix values, int64_t rows, int64_t columns, float* totals) {
  constexpr std::array kernels{Sum::fold_across, Folder<Fold::multiply>::fold_across,
                               Folder<Fold::minimum>::fold_across, Largest::fold_across};
  kernels[static_cast<int>(fold)](values, rows, columns, totals);
}

template <class Function>
HWY_INLINE void transform(const float* from, int64_t count, float* to, const Function& function) {
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) store(function(load(from + i)), to + i);
  if (i < count) store_some(function(load_some(from + i, count - i)), to + i, count - i);
}

// A few rows go through each pass together, so that one row's work fills the waits for another's total.
constexpr int64_t rows_together = 8;

// The logarithm of the sum of exp(x - top).
HWY_INLINE float log_of_weights(const float* row, int64_t columns, Vector top) {
  // The largest element's 1 is left out of the sum, in which tiny terms would otherwise be lost.
  const Vector one = top - top + splat(1);  // NaN if the top is infinite.
  Vector ties = splat(0);
  const Vector rest = Sum::across(row, columns, [&](Vector x) HWY_ATTR {
    ties += hn::IfThenElseZero(hn::Eq(x, top), one);
    return hn::IfThenZeroElse(hn::Eq(x, top), exp_of_negative(x - top));
  });
  return std::log1p(hn::GetLane(rest) + (hn::GetLane(Sum::of_lanes(ties)) - 1));
}

// Writes exp(x - top), and returns the sum.
HWY_INLINE Vector weigh(const float* row, int64_t columns, Vector top, float* weights) {
  Vector sum = splat(0);
  int64_t i = 0;
  // Short sums are added together, which keeps the error of a long row small.
  for (Vector part = sum; i + lanes <= columns; sum += part, part = splat(0)) {
    for (const int64_t end = std::min(columns, i + 32 * lanes); i + lanes <= end; i += lanes) {
      const Vector weight = exp_of_negative(load(row + i) - top);
      store(weight, weights + i);
      part += weight;
    }
  }
  if (const int64_t rest = columns - i; rest > 0) {
    const Vector weight = exp_of_negative(load_some(row + i, rest) - top);
    store_some(weight, weights + i, rest);
    sum += hn::IfThenElseZero(hn::FirstN(Floats(), rest), weight);
  }
  return Sum::of_lanes(sum);
}

void softmax(RowFunction function, Matrix from, Matrix to, int64_t rows, int64_t columns) {
  const auto same = [](Vector x) HWY_ATTR { return x; };
  Vector totals[rows_together];
  for (int64_t r = 0; r < rows; ++r)
    totals[r] = Folder<Fold::maximum, false>::across(from.row<float>(r), columns, same);
  if (function == RowFunction::log_softmax) {
    for (int64_t r = 0; r < rows; ++r) {
      const Vector top = totals[r], logarithm = splat(log_of_weights(from.row<float>(r), columns, top));
      transform(from.row<float>(r), columns, to.row<float>(r), [&](Vector x) HWY_ATTR { return x - top - logarithm; });
    }
    return;
  }
  for (int64_t r = 0; r < rows; ++r)
    totals[r] = splat(1) / weigh(from.row<float>(r), columns, totals[r], to.row<float>(r));
  for (int64_t r = 0; r < rows; ++r) {
    auto* const row = to.row<float>(r);
    transform(row, columns, row, [scale = totals[r]](Vector x) HWY_ATTR { return x * scale; });
    if (function == RowFunction::softmax_or_zero && std::isnan(hn::GetLane(totals[r]))) std::fill_n(row, columns, 0.0F);
  }
}

void standardize(bool centres, Matrix from, Matrix to, int64_t rows, int64_t columns, float epsilon) {
  const Vector count = splat(static_cast<float>(columns));
  Vector means[rows_together], scales[rows_together];
  for (int64_t r = 0; r < rows; ++r) {
    means[r] =
        centres ? Sum::across(from.row<float>(r), columns, [](Vector x) HWY_ATTR { return x; }) / count : splat(0);
  }
  for (int64_t r = 0; r < rows; ++r) {
    const auto square = [mean = means[r]](Vector x) HWY_ATTR { return (x - mean) * (x - mean); };
    scales[r] = splat(1) / hn::Sqrt(Sum::across(from.row<float>(r), columns, square) / count + splat(epsilon));
  }
  for (int64_t r = 0; r < rows; ++r) {
    transform(from.row<float>(r), columns, to.row<float>(r),
              [mean = means[r], scale = scales[r]](Vector x) HWY_ATTR { return (x - mean) * scale; });
  }
}

void normalize(RowFunction function, Matrix from, Matrix to, int64_t rows, int64_t columns, float epsilon) {
  // Rows that go together should stay in the first cache.
  const int64_t together = std::clamp<int64_t>(3072 / columns, 1, rows_together);
  for (int64_t row = 0; row < rows; row += together) {
    const int64_t count = std::min(together, rows - row);
    const Matrix source{from.row<std::byte>(row), from.pitch}, target{to.row<std::byte>(row), to.pitch};
    if (function == RowFunction::standardize || function == RowFunction::root_mean_square) {
      standardize(function == RowFunction::standardize, source, target, count, columns, epsilon);
    } else {
      softmax(function, source, target, count, columns);
    }
  }
}

void add_rows(Kernels& kernels) {
  kernels.transpose = transpose<float>;
  kernels.transpose_streamed = transpose_streamed;
  kernels.transpose_narrow = transpose_narrow;
  kernels.stream = stream;
  kernels.fold_down = fold_down;
  kernels.fold_across = fold_across;
  kernels.normalize = normalize;
}

}  // namespace
}  // namespace marquet::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace marquet::core::cpu {
void add_row_kernels(InstructionSet set, Kernels& kernels) { MARQUET_FOR_SET(set, add_rows)(kernels); }
}  // namespace marquet::core::cpu
#endif
