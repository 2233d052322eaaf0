#include "backends/gpu/idioms.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/gpu/dialect.hpp"
#include "ops/convert.hpp"

namespace marquet::core::gpu {
namespace {

// cast(round(x / scale) + zero), where the two parameters are numbers.
std::optional<Idiom> quantizing(const std::vector<Instruction>& code, const Instruction& last) {
  if (last.op != Op::cast || (last.type != i8 && last.type != u8)) return {};
  const Instruction* step = &code[last.arguments[0]];
  const auto take_number = [&](Op op) -> std::optional<float> {
    if (step->op != op || step->type != f32) return {};
    const Instruction& other = code[step->arguments[1]];
    const Instruction& number = other.op == Op::cast ? code[other.arguments[0]] : other;
    if (number.op != Op::constant || number.type == u64) return {};
    step = &code[step->arguments[0]];
    return is_float(number.type) ? static_cast<float>(number.real) : static_cast<float>(number.integer);
  };
  const float zero = take_number(Op::add).value_or(0), lowest = last.type == i8 ? -128 : 0;
  if (step->op != Op::round || zero != std::round(zero) || std::abs(zero) > 255) return {};
  step = &code[step->arguments[0]];
  const float scale = take_number(Op::divide).value_or(0);
  if (!(scale > 1e-20F && scale < 1e20F)) return {};

  std::string list;
  for (const float number : {(lowest - zero) * scale, (lowest + 255 - zero) * scale, scale, 1 / scale, zero}) {
    list += ", " + literal({.op = Op::constant, .type = f32, .real = number});
  }
  // NaN is given the lowest code, which is right if that is 0.
  const char* start = last.type == u8 ? "(u8)(" : "(i8)({0} != {0} ? 0 : ";
  return Idiom{fmt::format("{}nearest_code({{0}}{}))", start, list), static_cast<int>(step - code.data())};
}

// A writer shares equal instructions, so converting again arrives at an old one if the formula has that conversion.
void add_fp8_idioms(const Formula& formula, std::map<int, Idiom>& idioms) {
  Formula every{formula.code, std::vector<int>(formula.code.size())};
  std::iota(every.results.begin(), every.results.end(), 0);
  FormulaWriter writer;
  const std::vector<Scalar> copies = writer.splice(every, nullptr);
  std::map<int, int> originals;
  for (const int number : every.results) originals.emplace(copies[number].instruction(), number);

  for (const Instruction& step : formula.code) {
    if (step.op != Op::abs && step.op != Op::cast) continue;
    const Scalar source = copies[step.arguments[0]];
    const bool encodes = step.op == Op::abs && step.type == f32;
    if (!encodes && (source.type() != u8 || step.type != i32)) continue;
    const auto found = originals.find((encodes ? encode(source, f8e4m3fn) : decode(source, f8e4m3fn)).instruction());
    if (found == originals.end()) continue;
    idioms[found->second] = {encodes ? "TO_FP8_OR({0}, {1})" : "FROM_FP8_OR({0}, {1})", step.arguments[0]};
  }
}

}  // namespace

std::map<int, Idiom> find_idioms(const Formula& formula) {
  std::map<int, Idiom> idioms;
  if (std::ranges::count(formula.code, Op::bitcast, &Instruction::op) > 0) add_fp8_idioms(formula, idioms);
  for (int number = 0; number < std::ssize(formula.code); ++number) {
    if (const std::optional<Idiom> idiom = quantizing(formula.code, formula.code[number])) idioms[number] = *idiom;
  }
  return idioms;
}

}  // namespace marquet::core::gpu
