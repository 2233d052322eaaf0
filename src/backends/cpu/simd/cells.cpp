// Most of these loops are plain enough for the compiler to vectorise for each instruction set.

#include "backends/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/cells.cpp"
#include <hwy/foreach_target.h>
// The order matters.
#include <hwy/contrib/math/math-inl.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cpu/simd/cells.hpp"

HWY_BEFORE_NAMESPACE();
namespace marquet::core::cpu::HWY_NAMESPACE {
namespace {
namespace hn = hwy::HWY_NAMESPACE;

// The member of a Number that holds a T.
template <class T>
using Held = std::conditional_t<std::is_floating_point_v<T>, double, int64_t>;

template <class T>
const T* as(const Number* numbers) {
  return reinterpret_cast<const T*>(numbers);
}
template <class T>
T* as(Number* numbers) {
  return reinterpret_cast<T*>(numbers);
}

template <class T, class Function>
HWY_NOINLINE bool each(const CellArrays& arrays, Function function) {
  using Out = Held<std::invoke_result_t<Function, T, T>>;
  const T *const left = as<T>(arrays.left), *const right = as<T>(arrays.right), first = *right;
  Out* const out = as<Out>(arrays.out);
  const int64_t count = arrays.count;
  if (arrays.right_repeats) {
    for (int64_t i = 0; i < count; ++i) out[i] = static_cast<Out>(function(left[i], first));
  } else {
    for (int64_t i = 0; i < count; ++i) out[i] = static_cast<Out>(function(left[i], right[i]));
  }
  return true;
}

#define EACH(T, expression) each<T>(arrays, [=](T x, [[maybe_unused]] T y) HWY_ATTR { return expression; })

using Doubles = hn::CappedTag<double, 8>;
using Reals = hn::Vec<Doubles>;
constexpr int64_t lanes = hn::MaxLanes(Doubles());

// Highway's functions hold only between two bounds. Other elements go to the C library.
bool each_within(double low, double high, Reals (*function)(Reals), Op op, const CellArrays& arrays) {
  for (int64_t i = 0; i < arrays.count; i += lanes) {
    const int64_t count = std::min(lanes, arrays.count - i);
    double given[lanes] = {}, found[lanes];
    if (count < lanes) std::copy_n(as<double>(arrays.left) + i, count, given);
    const Reals x = hn::LoadU(Doubles(), count < lanes ? given : as<double>(arrays.left) + i);
    const auto is_within = hn::And(hn::Ge(x, hn::Set(Doubles(), low)), hn::Le(x, hn::Set(Doubles(), high)));
    if (count == lanes && hn::AllTrue(Doubles(), is_within)) {
      hn::StoreU(function(x), Doubles(), as<double>(arrays.out) + i);
      continue;
    }
    // The functions convert to integers, which is undefined for NaN.
    hn::StoreU(function(hn::IfThenElseZero(is_within, x)), Doubles(), found);
    for (int64_t n = 0; n < count; ++n) {
      const Number one = arrays.left[i + n];
      arrays.out[i + n].real = one.real >= low && one.real <= high ? found[n] : compute(op, f64, f64, one, one).real;
    }
  }
  return true;
}

Reals exp_of(Reals x) { return hn::Exp(Doubles(), x); }
Reals log_of(Reals x) { return hn::Log(Doubles(), x); }
Reals tanh_of(Reals x) { return hn::Tanh(Doubles(), x); }
Reals sin_of(Reals x) { return hn::Sin(Doubles(), x); }
Reals cos_of(Reals x) { return hn::Cos(Doubles(), x); }
Reals sigmoid_of(Reals x) {
  const Reals one = hn::Set(Doubles(), 1);
  return hn::Div(one, hn::Add(one, exp_of(hn::Neg(x))));
}

bool compute_function(Op op, const CellArrays& arrays) {
  // clang-format off
  switch (op) {
    case Op::exp: return each_within(-700, 700, exp_of, op, arrays);
    case Op::sigmoid: return each_within(-700, 700, sigmoid_of, op, arrays);
    case Op::tanh: return each_within(-700, 700, tanh_of, op, arrays);
    case Op::log: return each_within(1e-300, 1e300, log_of, op, arrays);
    case Op::sin: return each_within(-1000, 1000, sin_of, op, arrays);
    case Op::cos: return each_within(-1000, 1000, cos_of, op, arrays);
    default: return false;
  }
  // clang-format on
}

// These give false for an operation that is too rare to have a loop of its own.
template <class Real>
bool compute_rounded(Op op, const CellArrays& arrays) {
  // clang-format off
  switch (op) {
    case Op::add: return EACH(double, static_cast<Real>(x + y));
    case Op::subtract: return EACH(double, static_cast<Real>(x - y));
    case Op::multiply: return EACH(double, static_cast<Real>(x * y));
    case Op::divide: return EACH(double, static_cast<Real>(x / y));
    case Op::sqrt: return EACH(double, static_cast<Real>(std::sqrt(x)));
    default: return std::is_same_v<Real, double> && compute_function(op, arrays);
  }
  // clang-format on
}

bool compute_reals(Op op, Type type, const CellArrays& arrays) {
  // clang-format off
  switch (op) {
    case Op::negate: return EACH(double, -x);
    case Op::abs: return EACH(double, std::fabs(x));
    case Op::floor: return EACH(double, std::floor(x));
    case Op::ceil: return EACH(double, std::ceil(x));
    case Op::round: return EACH(double, std::nearbyint(x));
    case Op::minimum: return EACH(double, x <= y || std::isnan(x) ? x : y);
    case Op::maximum: return EACH(double, x >= y || std::isnan(x) ? x : y);
    case Op::equal: return EACH(double, x == y);
    case Op::less: return EACH(double, x < y);
    case Op::less_equal: return EACH(double, x <= y);
    default: return type == f32 ? compute_rounded<float>(op, arrays) : compute_rounded<double>(op, arrays);
  }
  // clang-format on
}

// A quotient of doubles has the right whole part if the dividend has few enough bits.
bool divide_as_reals(Op op, const CellArrays& arrays) {
  constexpr uint64_t limit = uint64_t{1} << 51;
  const auto *const left = as<uint64_t>(arrays.left), *const right = as<uint64_t>(arrays.right);
  uint64_t large = 0;
  for (int64_t i = 0, count = arrays.count; i < count; ++i) large |= left[i] + limit;
  for (int64_t i = 0, count = arrays.right_repeats ? 1 : arrays.count; i < count; ++i) large |= right[i] - 1;
  if (large >= 2 * limit) return false;
  const auto quotient = [](int64_t x, int64_t y)
                            HWY_ATTR { return static_cast<int64_t>(static_cast<double>(x) / static_cast<double>(y)); };
  return op == Op::divide ? EACH(int64_t, quotient(x, y)) : EACH(int64_t, x - quotient(x, y) * y);
}

// The result may have bits beyond those of its type.
bool compute_wrapping(Op op, const CellArrays& arrays) {
  // clang-format off
  switch (op) {
    case Op::negate: return EACH(uint64_t, -x);
    case Op::add: return EACH(uint64_t, x + y);
    case Op::subtract: return EACH(uint64_t, x - y);
    case Op::multiply: return EACH(uint64_t, x * y);
    case Op::shift_left: return EACH(uint64_t, x << (y & 63));
    default: return false;
  }
  // clang-format on
}

bool compute_signed(Op op, const CellArrays& arrays) {
  // clang-format off
  switch (op) {
    case Op::less: return EACH(int64_t, x < y);
    case Op::less_equal: return EACH(int64_t, x <= y);
    case Op::minimum: return EACH(int64_t, x < y ? x : y);
    case Op::maximum: return EACH(int64_t, x < y ? y : x);
    case Op::shift_right: return EACH(int64_t, x >> (y & 63));
    case Op::divide:
    case Op::remainder: return divide_as_reals(op, arrays);
    default: return false;
  }
  // clang-format on
}

bool wrap(Type type, const CellArrays& arrays) {
  const int64_t spare = 64 - bit_width(type);
  if (type == boolean) return EACH(int64_t, x != 0);
  return is_signed(type) ? EACH(int64_t, x << spare >> spare) : EACH(uint64_t, x << spare >> spare);
}

bool compute_integers(Op op, Type type, const CellArrays& arrays) {
  if (compute_wrapping(op, arrays)) {
    return size_of(type) == 8 || wrap(type, {arrays.out, arrays.out, arrays.count, arrays.out});
  }
  // clang-format off
  switch (op) {
    case Op::bit_and: return EACH(int64_t, x & y);
    case Op::bit_or: return EACH(int64_t, x | y);
    case Op::bit_xor: return EACH(int64_t, x ^ y);
    case Op::equal: return EACH(int64_t, x == y);
    case Op::abs: return type == i64 && EACH(uint64_t, x >> 63 != 0 ? -x : x);
    default: return type != u64 ? compute_signed(op, arrays) : op == Op::shift_right && EACH(uint64_t, x >> (y & 63));
  }
  // clang-format on
}

bool convert(Type to, Type from, const CellArrays& arrays) {
  if (!is_float(from)) {
    if (!is_float(to)) return wrap(to, arrays);
    return from != u64 && (to == f32 ? EACH(int64_t, static_cast<float>(x)) : EACH(int64_t, static_cast<double>(x)));
  }
  if (is_float(to)) return to == f32 ? EACH(double, static_cast<float>(x)) : EACH(double, x);
  if (to == boolean || to == u64) return to == boolean && EACH(double, x != 0);
  const int64_t high = saturate_to(to, HUGE_VAL);
  const auto least = static_cast<double>(saturate_to(to, -HUGE_VAL)), most = static_cast<double>(high);
  const auto within = [=](double x) HWY_ATTR { return x < least ? least : x < most ? x : 0; };
  return EACH(double, static_cast<int64_t>(within(x)) | (x >= most ? high : 0));
}

#undef EACH

void compute_cells(Op op, Type type, Type operand_type, const CellArrays& arrays) {
  const bool is_done = op == Op::cast           ? convert(type, operand_type, arrays)
                       : is_float(operand_type) ? compute_reals(op, operand_type, arrays)
                                                : compute_integers(op, operand_type, arrays);
  for (int64_t i = 0; !is_done && i < arrays.count; ++i) {
    arrays.out[i] = compute(op, type, operand_type, arrays.left[i], arrays.right[arrays.right_repeats ? 0 : i]);
  }
}

void select_cells(const Number* conditions, const CellArrays& arrays) {
  const auto *const left = as<int64_t>(arrays.left), *const right = as<int64_t>(arrays.right);
  auto* const out = as<int64_t>(arrays.out);
  for (int64_t i = 0, count = arrays.count; i < count; ++i) {
    const int64_t then = left[i], otherwise = right[i];
    out[i] = as<int64_t>(conditions)[i] != 0 ? then : otherwise;
  }
}

bool bound_cells(const Number* positions, int64_t turn, int64_t extent, int64_t count, Number* out) {
  int64_t changes = 0;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t given = as<int64_t>(positions)[i], position = given + (given >> 63 & turn);
    const int64_t below = position < extent ? position : extent - 1;
    const int64_t clamped = below < 0 ? 0 : below;
    as<int64_t>(out)[i] = clamped;
    changes |= clamped ^ position;
  }
  return changes != 0 || extent == 0;
}

void count_up(int64_t first, int64_t step, int64_t count, int64_t* out) {
  for (int64_t i = 0; i < count; ++i, first += step) out[i] = first;
}

void add_multiples(const Number* terms, int64_t factor, int64_t count, int64_t* sums) {
  for (int64_t i = 0; i < count; ++i) sums[i] += as<int64_t>(terms)[i] * factor;
}

void mark_outside(const Number* positions, const Number* extents, int64_t mark, int64_t count, int64_t* sums) {
  for (int64_t i = 0; i < count; ++i) {
    const int64_t position = as<int64_t>(positions)[i], extent = as<int64_t>(extents)[i];
    sums[i] += position < 0 || position >= extent ? mark : 0;
  }
}

template <class T>
void multiply_block(Matrix left, Matrix right, Matrix sums, int64_t depth) {
  constexpr int64_t vectors = std::min<int64_t>(cell_block_columns / lanes, 2);
  const hn::Rebind<T, Doubles> tag;
  for (int64_t column = 0; column < cell_block_columns; column += vectors * lanes) {
    hn::Vec<decltype(tag)> totals[cell_block_rows * vectors];
    const auto place = [&](Matrix matrix, int64_t row, int i) {
      return matrix.row<T>(row) + column + i % vectors * lanes;
    };
    MARQUET_UNROLL for (int i = 0; i < cell_block_rows * vectors; ++i) totals[i] =
        hn::LoadU(tag, place(sums, i / vectors, i));
    for (int64_t step = 0; step < depth; ++step) {
      MARQUET_UNROLL for (int i = 0; i < cell_block_rows * vectors; ++i) {
        const auto x = hn::Set(tag, left.row<T>(i / vectors)[step]), y = hn::LoadU(tag, place(right, step, i));
        if constexpr (std::is_integral_v<T>) {
          totals[i] += x * y;
        } else {
          totals[i] = hn::MulAdd(x, y, totals[i]);
        }
      }
    }
    MARQUET_UNROLL for (int i = 0; i < cell_block_rows * vectors; ++i)
        hn::StoreU(totals[i], tag, place(sums, i / vectors, i));
  }
}

void multiply(bool is_real, Matrix left, Matrix right, Matrix sums, int64_t rows, int64_t depth, int64_t columns) {
  for (int64_t column = 0; column < columns; column += cell_block_columns) {
    for (int64_t row = 0; row < rows; row += cell_block_rows) {
      (is_real ? multiply_block<double> : multiply_block<uint64_t>)({left.row<std::byte>(row), left.pitch},
                                                                    {right.data + column * 8, right.pitch},
                                                                    {sums.row<std::byte>(row) + column * 8, sums.pitch},
                                                                    depth);
    }
  }
}

// Calls `function` with a value of the C++ type, if there is one.
template <class Function>
bool with_native_type(Type type, Function function) {
  // clang-format off
  switch (type) {
    case boolean:
    case u8: return function(uint8_t{}), true;
    case i8: return function(int8_t{}), true;
    case i32: return function(int32_t{}), true;
    case i64:
    case u64: return function(int64_t{}), true;
    case f32: return function(float{}), true;
    case f64: return function(double{}), true;
    default: return false;
  }
  // clang-format on
}

template <class From, class To>
HWY_NOINLINE void copy_converted(const From* __restrict from, int64_t count, To* __restrict to) {
  for (int64_t i = 0; i < count; ++i) to[i] = static_cast<To>(from[i]);
}

void widen(Type type, const std::byte* from, int64_t count, Number* to) {
  const bool is_done = with_native_type(
      type, [=]<class T>(T) HWY_ATTR { copy_converted(reinterpret_cast<const T*>(from), count, as<Held<T>>(to)); });
  for (int64_t i = 0; !is_done && i < count; ++i) {
    to[i] = is_float(type) ? Number{.real = read_real(type, from, i)} : Number{.integer = read_integer(type, from, i)};
  }
}

void narrow(Type type, const Number* from, int64_t count, std::byte* to) {
  const bool is_done = with_native_type(
      type, [=]<class T>(T) HWY_ATTR { copy_converted(as<Held<T>>(from), count, reinterpret_cast<T*>(to)); });
  for (int64_t i = 0; !is_done && i < count; ++i) {
    is_float(type) ? write_real(type, to, i, from[i].real) : write_integer(type, to, i, from[i].integer);
  }
}

// A short stride that is known becomes shuffles, which for three places need more than the baseline has.
template <class T, int64_t known>
HWY_NOINLINE void copy_strided(const T* __restrict from, int64_t stride, int64_t count, T* __restrict to) {
  for (int64_t i = 0; i < count; ++i) to[i] = from[i * (known != 0 ? known : stride)];
}

void load_strided(int64_t size, const std::byte* from, int64_t stride, int64_t count, std::byte* to) {
  with_width(size, [=]<class T>(T) HWY_ATTR {
    const auto copy = stride == 2                ? copy_strided<T, 2>
                      : stride == 3 && lanes > 2 ? copy_strided<T, 3>
                      : stride == 4              ? copy_strided<T, 4>
                                                 : copy_strided<T, 0>;
    copy(reinterpret_cast<const T*>(from), stride, count, reinterpret_cast<T*>(to));
  });
}

void add_cells(Kernels& kernels) {
  static constexpr CellKernels all{compute_cells, select_cells, bound_cells,  count_up, add_multiples,
                                   mark_outside,  multiply,     load_strided, widen,    narrow};
  kernels.cells = &all;
}

}  // namespace
}  // namespace marquet::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace marquet::core::cpu {
void add_cell_kernels(InstructionSet set, Kernels& kernels) { MARQUET_FOR_SET(set, add_cells)(kernels); }
}  // namespace marquet::core::cpu
#endif
