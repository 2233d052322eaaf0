#include "backends/gpu/dialect.hpp"

#include <bit>
#include <cmath>
#include <embedded/preludes.hpp>

namespace marquet::core::gpu {
namespace {

using Arguments = std::span<const std::string>;

int width_of(Type type) { return static_cast<int>(size_of(type)) * 8; }

// Signed overflow is undefined in both languages, so wrapping arithmetic is done in this type.
std::string_view wrapping_type(Type type) { return size_of(type) == 8 ? "u64" : "u32"; }

std::string integer_literal(Type type, int64_t value) {
  return literal({.op = Op::constant, .type = type, .integer = value});
}

std::string saturated(Type type, Type from, const std::string& value) {
  const int64_t lowest = saturate_to(type, -HUGE_VAL), highest = saturate_to(type, HUGE_VAL);
  if (from == f32 && type == i32) return fmt::format("saturate_i32({})", value);
  if (from == f32 && size_of(type) < 4) {
    return fmt::format("({})min(max(saturate_i32({}), {}), {})", type_name(type), value, lowest, highest);
  }
  const double limit = std::ldexp(1.0, width_of(type) - (is_signed(type) ? 1 : 0));
  return fmt::format("({0} != {0} ? 0 : {0} <= {1} ? {2} : {0} >= {3} ? {4} : ({5}){0})", value,
                     real_literal(from, static_cast<double>(lowest)), integer_literal(type, lowest),
                     real_literal(from, limit), integer_literal(type, highest), type_name(type));
}

std::string spell_cast(Type type, Type from, const std::string& value) {
  if (type == boolean) return fmt::format("(u8)({} != 0)", value);
  if (is_float(from) && !is_float(type)) return saturated(type, from, value);
  return fmt::format("({}){}", type_name(type), value);
}

std::string spell_bitcast(Type type, Type from, const std::string& value) {
  const std::string bits = is_float(from) ? fmt::format("bits_of_{}({})", type_name(from), value) : value;
  if (is_float(type)) return fmt::format("{}_from_bits({})", type_name(type), bits);
  return fmt::format("({}){}", type_name(type), bits);
}

// In the patterns below, {0} and {1} are the arguments, {2} is the type and {3} its wrapping type.
std::string_view real_pattern(Op op, Type type) {
  const bool single = type == f32;
  switch (op) {
    case Op::round_f16:
      return "f16_to_f32(f32_to_f16({0}))";
    case Op::round_bf16:
      return "bf16_to_f32(f32_to_bf16({0}))";
    case Op::negate:
      return "-{0}";
    case Op::abs:
      return "fabs({0})";
    case Op::floor:
      return "floor({0})";
    case Op::ceil:
      return "ceil({0})";
    case Op::round:
      return "rint({0})";
    case Op::sqrt:
      return "sqrt({0})";
    case Op::exp:
      return "exp({0})";
    case Op::expm1:
      return "expm1({0})";
    case Op::log:
      return "log({0})";
    case Op::log1p:
      return "log1p({0})";
    case Op::sin:
      return "sin({0})";
    case Op::cos:
      return "cos({0})";
    case Op::tan:
      return "tan({0})";
    case Op::tanh:
      return "tanh({0})";
    case Op::erf:
      return "erf({0})";
    case Op::sigmoid:
      return single ? "quick_reciprocal(1.0f + exp(-{0}))" : "1.0 / (1.0 + exp(-{0}))";
    case Op::add:
      return "{0} + {1}";
    case Op::subtract:
      return "{0} - {1}";
    case Op::multiply:
      return "multiply_{2}({0}, {1})";
    case Op::divide:
      return "{0} / {1}";
    case Op::remainder:
      return "fmod({0}, {1})";
    case Op::minimum:
      return single ? "minimum_f32({0}, {1})" : "{0} != {0} || {0} < {1} ? {0} : {1}";
    case Op::maximum:
      return single ? "maximum_f32({0}, {1})" : "{0} != {0} || {0} > {1} ? {0} : {1}";
    case Op::power:
      return "pow({0}, {1})";
    case Op::atan2:
      return "atan2({0}, {1})";
    default:
      return {};
  }
}

std::string_view rough_pattern(Op op) {
  switch (op) {
    case Op::exp:
      return "rough_exp({0})";
    case Op::tanh:
      return "rough_tanh({0})";
    case Op::erf:
      return "rough_erf({0})";
    case Op::sigmoid:
      return "rough_reciprocal(1.0f + rough_exp(-{0}))";
    case Op::divide:
      return "rough_divide({0}, {1})";
    case Op::multiply:
      return "{0} * {1}";
    default:
      return {};
  }
}

std::string_view integer_pattern(Op op, Type type) {
  const bool has_sign = is_signed(type);
  switch (op) {
    case Op::negate:
      return "({2})(0 - ({3}){0})";
    case Op::abs:
      return has_sign ? "({2})({0} < 0 ? 0 - ({3}){0} : ({3}){0})" : "{0}";
    case Op::floor:
    case Op::ceil:
    case Op::round:
      return "{0}";
    case Op::add:
      return "({2})(({3}){0} + ({3}){1})";
    case Op::subtract:
      return "({2})(({3}){0} - ({3}){1})";
    case Op::multiply:
      return "({2})(({3}){0} * ({3}){1})";
    case Op::divide:
      return has_sign ? "({2})({1} == 0 ? 0 : {1} == -1 ? ({2})(0 - ({3}){0}) : {0} / {1})"
                      : "({2})({1} == 0 ? 0 : {0} / {1})";
    case Op::remainder:
      return has_sign ? "({2})({1} == 0 || {1} == -1 ? 0 : {0} % {1})" : "({2})({1} == 0 ? 0 : {0} % {1})";
    case Op::minimum:
      return "{0} < {1} ? {0} : {1}";
    case Op::maximum:
      return "{0} > {1} ? {0} : {1}";
    case Op::bit_and:
      return "({2})({0} & {1})";
    case Op::bit_or:
      return "({2})({0} | {1})";
    case Op::bit_xor:
      return "({2})({0} ^ {1})";
    case Op::shift_left:
      return "({2})(({3}){0} << {1})";
    case Op::shift_right:
      return "({2})({0} >> {1})";
    default:
      return {};
  }
}

}  // namespace

const Dialect& cuda_dialect() {
  static const Dialect dialect{.language = "CUDA C",
                               .prelude = embedded::prelude_cuh,
                               .shuffle_width = 32,
                               .overlaps_launches = true,
                               .custom_source = &Custom::cuda_source,
                               .custom_frame =
                                   "#undef __global__\n#define __global__ __device__\n#line 1\n{}\n#undef "
                                   "__global__\n#define __global__ __attribute__((global))\n"};
  return dialect;
}

const Dialect& opencl_dialect() {
  static const Dialect dialect{.language = "OpenCL C",
                               .prelude = embedded::prelude_cl,
                               .shuffle_width = 1,
                               .overlaps_launches = false,
                               .custom_source = &Custom::opencl_source,
                               .custom_frame = "{}\n"};
  return dialect;
}

std::string_view type_name(Type type) {
  switch (storage_type(type)) {
    case i8:
      return "i8";
    case i16:
      return "i16";
    case u16:
    case f16:
    case bf16:
      return "u16";
    case i32:
      return "i32";
    case u32:
      return "u32";
    case i64:
      return "i64";
    case u64:
      return "u64";
    case f32:
      return "f32";
    case f64:
      return "f64";
    default:
      return "u8";
  }
}

std::string literal(const Instruction& constant) {
  if (constant.type == f32) {
    const auto value = static_cast<float>(constant.real);
    return std::isfinite(value) ? fmt::format("({:.8e}f)", value)
                                : fmt::format("f32_from_bits({:#x}u)", std::bit_cast<uint32_t>(value));
  }
  if (constant.type == f64) return fmt::format("f64_from_bits({:#x}ul)", std::bit_cast<uint64_t>(constant.real));
  if (constant.integer == static_cast<int16_t>(constant.integer)) {
    return fmt::format("(({}){})", type_name(constant.type), constant.integer);
  }
  return fmt::format("(({}){:#x}ul)", type_name(constant.type), static_cast<uint64_t>(constant.integer));
}

std::string real_literal(Type type, double value) { return literal({.op = Op::constant, .type = type, .real = value}); }

std::string multiply_add(Type type, const std::string& left, const std::string& right, const std::string& sum) {
  if (is_float(type)) return fmt::format("fma({}, {}, {})", left, right, sum);
  return fmt::format("({0})(({1}){2} * ({1}){3} + ({1}){4})", type_name(type), wrapping_type(type), left, right, sum);
}

std::string spell(Op op, Type type, Type from, Arguments arguments) {
  switch (op) {
    case Op::cast:
      return spell_cast(type, from, arguments[0]);
    case Op::bitcast:
      return spell_bitcast(type, from, arguments[0]);
    case Op::equal:
      return fmt::format("(u8)({} == {})", arguments[0], arguments[1]);
    case Op::less:
      return fmt::format("(u8)({} < {})", arguments[0], arguments[1]);
    case Op::less_equal:
      return fmt::format("(u8)({} <= {})", arguments[0], arguments[1]);
    case Op::select:
      return fmt::format("{} ? {} : {}", arguments[0], arguments[1], arguments[2]);
    default:
      break;
  }
  const std::string_view pattern = is_float(type) ? real_pattern(op, type) : integer_pattern(op, type);
  invariant(!pattern.empty(), "a scalar primitive has a type that it is not defined for");
  return fmt::format(fmt::runtime(pattern), arguments.front(), arguments.back(), type_name(type), wrapping_type(type));
}

std::string spell_roughly(Op op, Type type, Type from, Arguments arguments) {
  const std::string_view pattern = rough_pattern(op);
  if (type != f32 || pattern.empty()) return spell(op, type, from, arguments);
  return fmt::format(fmt::runtime(pattern), arguments.front(), arguments.back());
}

}  // namespace marquet::core::gpu
