#include "backends/cpu/formula/cells.hpp"

#include <cmath>
#include <cstring>

namespace marquet::core::cpu {
namespace {

struct Arrays {
  const Number *left, *right;
  int64_t count;
  Number* out;

  template <class Function>
  bool each(Function function) const {
    for (int64_t i = 0, end = count; i < end; ++i) {
      const auto value = function(left[i], right[i]);
      if constexpr (std::is_floating_point_v<decltype(value)>) {
        out[i].real = value;
      } else {
        out[i].integer = static_cast<int64_t>(value);
      }
    }
    return true;
  }
};

#define EACH(expression) arrays.each([]([[maybe_unused]] Number x, [[maybe_unused]] Number y) { return expression; })

// These give false for an operation that is too rare to have a loop of its own.
template <class Real>
bool compute_reals(Op op, const Arrays& arrays) {
  // clang-format off
  switch (op) {
    case Op::negate: return EACH(-x.real);
    case Op::abs: return EACH(std::fabs(x.real));
    case Op::floor: return EACH(std::floor(x.real));
    case Op::ceil: return EACH(std::ceil(x.real));
    case Op::add: return EACH(static_cast<Real>(x.real + y.real));
    case Op::subtract: return EACH(static_cast<Real>(x.real - y.real));
    case Op::multiply: return EACH(static_cast<Real>(x.real * y.real));
    case Op::divide: return EACH(static_cast<Real>(x.real / y.real));
    case Op::minimum: return EACH(x.real <= y.real || std::isnan(x.real) ? x.real : y.real);
    case Op::maximum: return EACH(x.real >= y.real || std::isnan(x.real) ? x.real : y.real);
    case Op::equal: return EACH(x.real == y.real);
    case Op::less: return EACH(x.real < y.real);
    case Op::less_equal: return EACH(x.real <= y.real);
    default: return false;
  }
  // clang-format on
}

uint64_t bits(Number number) { return static_cast<uint64_t>(number.integer); }

bool compute_integers(Op op, Type type, const Arrays& arrays) {
  // clang-format off
  switch (op) {
    case Op::bit_and: return EACH(x.integer & y.integer);
    case Op::bit_or: return EACH(x.integer | y.integer);
    case Op::bit_xor: return EACH(x.integer ^ y.integer);
    case Op::equal: return EACH(x.integer == y.integer);
    case Op::less: return type != u64 && EACH(x.integer < y.integer);
    case Op::less_equal: return type != u64 && EACH(x.integer <= y.integer);
    case Op::minimum: return type != u64 && EACH(std::min(x.integer, y.integer));
    case Op::maximum: return type != u64 && EACH(std::max(x.integer, y.integer));
    case Op::add: return size_of(type) == 8 && EACH(bits(x) + bits(y));
    case Op::subtract: return size_of(type) == 8 && EACH(bits(x) - bits(y));
    case Op::multiply: return size_of(type) == 8 && EACH(bits(x) * bits(y));
    default: return false;
  }
  // clang-format on
}

bool convert(Type to, Type from, const Arrays& arrays) {
  if (is_float(from)) {
    if (to == f64) return EACH(x.real);
    if (to == f32) return EACH(static_cast<float>(x.real));
    return to == i64 && EACH(std::fabs(x.real) < 0x1p62 ? static_cast<int64_t>(x.real) : saturate_to(i64, x.real));
  }
  if (to == i64 || to == u64) return EACH(x.integer);
  if (to == i32) return EACH(static_cast<int32_t>(x.integer));
  if (to == boolean) return EACH(x.integer != 0);
  if (to == f32) return from != u64 && EACH(static_cast<float>(x.integer));
  return to == f64 && from != u64 && EACH(static_cast<double>(x.integer));
}

#undef EACH

template <class T>
auto& part_for(auto& number) {
  if constexpr (std::is_floating_point_v<T>) {
    return number.real;
  } else {
    return number.integer;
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

}  // namespace

const Number* spread_out(Cells cells, Spread spread, const Chunk& chunk, Scratch& scratch) {
  if (cells.spread == spread) return cells.data;
  auto* const all = scratch.take<Number>(chunk.count(spread));
  const int64_t width = chunk.width(spread);
  for (int64_t row = 0; row < chunk.height(spread); ++row) {
    if (cells.spread == by_column) {
      std::copy_n(cells.data, width, all + row * width);
    } else {
      std::fill_n(all + row * width, width, cells.data[cells.spread == by_row ? row : 0]);
    }
  }
  return all;
}

void compute_all(Op op, Type type, Type operand_type, const Number* left, const Number* right, int64_t count,
                 Number* out) {
  const Arrays arrays{left, right, count, out};
  const bool is_done = op == Op::cast        ? convert(type, operand_type, arrays)
                       : operand_type == f32 ? compute_reals<float>(op, arrays)
                       : operand_type == f64 ? compute_reals<double>(op, arrays)
                                             : compute_integers(op, operand_type, arrays);
  for (int64_t i = 0; !is_done && i < count; ++i) out[i] = compute(op, type, operand_type, left[i], right[i]);
}

void widen(Type type, const std::byte* from, int64_t count, Number* to) {
  const bool is_done = with_native_type(type, [=]<class T>(T) {
    for (int64_t i = 0; i < count; ++i) part_for<T>(to[i]) = reinterpret_cast<const T*>(from)[i];
  });
  for (int64_t i = 0; !is_done && i < count; ++i) {
    to[i] = is_float(type) ? Number{.real = read_real(type, from, i)} : Number{.integer = read_integer(type, from, i)};
  }
}

void narrow(Type type, const Number* from, int64_t count, std::byte* to) {
  const bool is_done = with_native_type(type, [=]<class T>(T) {
    for (int64_t i = 0; i < count; ++i) reinterpret_cast<T*>(to)[i] = static_cast<T>(part_for<T>(from[i]));
  });
  for (int64_t i = 0; !is_done && i < count; ++i) {
    is_float(type) ? write_real(type, to, i, from[i].real) : write_integer(type, to, i, from[i].integer);
  }
}

}  // namespace marquet::core::cpu
