#include "ops/convert.hpp"

#include <cmath>

#include "ops/functions.hpp"

namespace marquet::core {
namespace {

constexpr int f32_mantissa_bits = 23, f32_bias = 127;

// A float narrower than f32: a sign, an exponent and a mantissa, with subnormals.
struct SmallFloat {
  enum Specials : uint8_t {
    finite,           // Every code is a number.
    top_nan,          // The largest code is NaN.
    nan_for_zero,     // The code of negative zero is NaN.
    infinite_and_nan  // As IEEE 754.
  };
  int exponent_bits, mantissa_bits, bias;
  Specials specials;

  int sign_bit() const { return 1 << (exponent_bits + mantissa_bits); }
  int largest_code() const {
    const int reserved = specials == infinite_and_nan ? 1 << mantissa_bits : static_cast<int>(specials == top_nan);
    return sign_bit() - 1 - reserved;
  }
};

std::optional<SmallFloat> small_float(Type type) {
  switch (type) {
    case f8e4m3fn:
      return SmallFloat{4, 3, 7, SmallFloat::top_nan};
    case f8e4m3fnuz:
      return SmallFloat{4, 3, 8, SmallFloat::nan_for_zero};
    case f8e5m2:
      return SmallFloat{5, 2, 15, SmallFloat::infinite_and_nan};
    case f8e5m2fnuz:
      return SmallFloat{5, 2, 16, SmallFloat::nan_for_zero};
    case f6e2m3:
      return SmallFloat{2, 3, 1, SmallFloat::finite};
    case f6e3m2:
      return SmallFloat{3, 2, 3, SmallFloat::finite};
    case f4e2m1:
      return SmallFloat{2, 1, 1, SmallFloat::finite};
    default:
      return {};
  }
}

Scalar two_to_the(Scalar exponent) { return bitcast((exponent + f32_bias) << f32_mantissa_bits, f32); }

Scalar decode_small(Scalar element, const SmallFloat& format) {
  const Scalar code = cast(element, i32), magnitude = code & (format.sign_bit() - 1);
  // Subnormals share the exponent of the least normal numbers, and lack their leading one.
  const Scalar exponent = maximum(magnitude >> format.mantissa_bits, 1);
  const Scalar steps = magnitude - ((exponent - 1) << format.mantissa_bits);
  Scalar value = cast(steps, f32) * two_to_the(exponent - (format.bias + format.mantissa_bits));
  if (format.specials == SmallFloat::nan_for_zero) value = select(equal(code, format.sign_bit()), NAN, value);
  if (format.largest_code() + 1 < format.sign_bit()) value = select(magnitude > format.largest_code(), NAN, value);
  if (format.specials == SmallFloat::infinite_and_nan) {
    value = select(equal(magnitude, format.largest_code() + 1), HUGE_VAL, value);
  }
  return select(code >= format.sign_bit(), -value, value);
}

Scalar encode_small(Scalar number, const SmallFloat& format, bool saturate) {
  const Scalar size = minimum(apply(Op::abs, number), 1 << 20);  // Beyond every format, yet finite.
  const Scalar exponent = clamp((bitcast(size, i32) >> f32_mantissa_bits) - f32_bias, 1 - format.bias, 20);
  // A mantissa that rounds up carries into the exponent by itself.
  const Scalar steps = cast(apply(Op::round, size * two_to_the(format.mantissa_bits - exponent)), i32);
  const Scalar unbounded = ((exponent + (format.bias - 1)) << format.mantissa_bits) + steps;
  // The code after the largest is infinity where there is one, and otherwise NaN.
  const bool bounded = saturate || format.specials == SmallFloat::finite;
  const Scalar magnitude = minimum(unbounded, format.largest_code() + (bounded ? 0 : 1));
  const Scalar sign = (bitcast(number, i32) >> 31) & format.sign_bit();
  if (format.specials == SmallFloat::finite) return select(is_nan(number), sign ^ format.sign_bit(), magnitude | sign);
  if (format.specials == SmallFloat::nan_for_zero) {
    return select(is_nan(number), format.sign_bit(), select(equal(magnitude, 0), 0, magnitude | sign));
  }
  const int quiet_nan = (format.largest_code() + 1) | 1 << (format.mantissa_bits - 1);
  return select(is_nan(number), quiet_nan, magnitude) | sign;
}

// f8e8m0 is the exponent field of an f32, but for its least code, 2^-127, and its greatest, NaN.
constexpr int exponent_nan = 255, half_mantissa = 1 << (f32_mantissa_bits - 1);

Scalar decode_exponent(Scalar element) {
  const Scalar code = cast(element, i32);
  const Scalar value = bitcast(maximum(code << f32_mantissa_bits, half_mantissa), f32);
  return select(equal(code, exponent_nan), NAN, value);
}

Scalar encode_exponent(Scalar number, Narrowing narrowing) {
  const Scalar bits = bitcast(apply(Op::abs, number), u32);
  const std::array<int, 3> carries{2 * half_mantissa - 1, 0, half_mantissa};
  const Scalar code = select(bits <= half_mantissa, 0, (bits + carries[narrowing.power_of_two]) >> f32_mantissa_bits);
  if (narrowing.saturate) return select(is_nan(number), exponent_nan, minimum(code, exponent_nan - 1));
  return select(bits < half_mantissa, exponent_nan, minimum(code, exponent_nan));
}

// Kernels see 16-bit floats only as f32, so their bits have to be worked out.
constexpr SmallFloat half_format{5, 10, 15, SmallFloat::infinite_and_nan};

Scalar bits_of(Scalar element, Type type) {
  if (type == f16) return encode_small(element, half_format, false);
  if (type == bf16) return bitcast(element, u32) >> 16;
  return is_float(element.type()) ? bitcast(element, type == f64 ? u64 : u32) : element;
}

}  // namespace

Scalar decode(Scalar element, Type type) {
  if (const std::optional<SmallFloat> format = small_float(type)) return decode_small(element, *format);
  return type == f8e8m0 ? decode_exponent(element) : element;
}

Scalar encode(Scalar number, Type type, Narrowing narrowing) {
  if (const std::optional<SmallFloat> format = small_float(type)) {
    return cast(encode_small(cast(number, f32), *format, narrowing.saturate), u8);
  }
  if (type == f8e8m0) return cast(encode_exponent(cast(number, f32), narrowing), u8);
  if (!is_integer(type) || bit_width(type) >= 8) return cast(number, type);
  const int spare_bits = 32 - bit_width(type);
  const Scalar word = cast(cast(number, i32), is_signed(type) ? i32 : u32);
  return cast((word << spare_bits) >> spare_bits, storage_type(type));
}

Scalar from_bits(Scalar bits, Type type) {
  if (type == f16) return decode_small(cast(bits, u16), half_format);
  if (type == bf16) return bitcast(cast(bits, u32) << 16, f32);
  if (type == f32 || type == f64) return bitcast(bits, type);
  return is_float(type) ? cast(bits, u8) & ((1 << bit_width(type)) - 1) : encode(bits, type);
}

Tensor convert(Tensor x, Type type, Narrowing narrowing) {
  if (x.type() == type) return x;
  return x.builder().generate(type, x.shape(), [&](Point& point) {
    const Scalar number = decode(point.at(x, point.index), x.type()), element = encode(number, type, narrowing);
    if (!is_float(x.type()) || !is_integer(type) || bit_width(type) >= 8) return element;
    // ONNX leaves a float beyond such a type undefined, and its own evaluator gives 0.
    return select(equal(cast(element, i32), cast(number, i32)), element, 0);
  });
}

Tensor reinterpret(Tensor x, Type type) {
  const auto width = [](Type of) { return of == boolean ? 8 : bit_width(of); };
  require(width(x.type()) == width(type), "{} and {} do not have the same width", x.type(), type);
  if (x.type() == type) return x;
  return x.builder().generate(
      type, x.shape(), [&](Point& point) { return from_bits(bits_of(point.at(x, point.index), x.type()), type); });
}

Tensor widen(Tensor x) { return is_float(x.type()) && x.type() != f64 ? convert(x, f32) : x; }

}  // namespace marquet::core
