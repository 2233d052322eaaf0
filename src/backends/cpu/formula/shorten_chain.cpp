// Decoding a step costs as much as a simple one does, so common steps and runs of steps have actions of their own.

#include <algorithm>
#include <bit>
#include <cmath>

#include "backends/cpu/formula/chain_writer.hpp"

namespace marquet::core::cpu {
namespace {

using Step = ChainStep;

struct Shortcut {
  Step::Fetch fetch;
  Step::Action action, both;
};
constexpr Shortcut shortcuts[] = {
    {Step::lanes, Step::take, Step::take_lanes},
    {Step::constant, Step::add, Step::add_constant},
    {Step::constant, Step::multiply, Step::multiply_constant},
    {Step::constant, Step::at_least, Step::at_least_constant},
    {Step::per_column, Step::add, Step::add_column},
    {Step::per_column, Step::multiply, Step::multiply_column},
    {Step::per_column, Step::subtract_integer, Step::subtract_integer_column},
};

class Reader {
 public:
  explicit Reader(std::span<const Step> steps) : rest(steps) {}

  bool take(Step::Action action, Step::Fetch fetch = Step::none) {
    if (rest.empty() || rest[0].action != action || rest[0].fetch != fetch) return false;
    rest = rest.subspan(1);
    return true;
  }
  bool take(Step::Action action, float& constant) {
    if (!take(action, Step::constant)) return false;
    constant = std::bit_cast<float>((rest.data() - 1)->operand);
    return true;
  }

  std::span<const Step> rest;
};

void write(Step::Action action, std::initializer_list<float> constants, std::vector<Step>& steps) {
  for (const float constant : constants) steps.push_back({Step::none, action, std::bit_cast<uint32_t>(constant)});
}

bool merge_quantize(Reader& reader, std::vector<Step>& steps) {
  float scale = 0, zero = 0, low = 0, high = 0;
  if (!reader.take(Step::divide, scale) || !reader.take(Step::round)) return false;
  reader.take(Step::add, zero);
  const auto is_code = [](float value) { return std::abs(value) <= 65536 && value == std::round(value); };
  if (!reader.take(Step::at_least, low) || !reader.take(Step::at_most, high) || !reader.take(Step::to_integer) ||
      !(scale > 1e-20F && scale < 1e20F) || !is_code(zero) || !is_code(low) || !is_code(high)) {
    return false;
  }
  write(Step::quantize, {(low - zero) * scale, (high - zero) * scale, scale, 1 / scale, zero}, steps);
  return true;
}

bool merge_dequantize(Reader& reader, std::vector<Step>& steps) {
  float scale = 0, zero = 0;
  if (!reader.take(Step::to_float)) return false;
  reader.take(Step::subtract, zero);
  if (!reader.take(Step::multiply, scale)) return false;
  write(Step::dequantize, {zero, scale}, steps);
  return true;
}

}  // namespace

std::vector<ChainStep> shortened(std::span<const ChainStep> rest) {
  std::vector<Step> steps;
  while (!rest.empty()) {
    if (Reader reader(rest); merge_quantize(reader, steps) || merge_dequantize(reader = Reader(rest), steps)) {
      rest = reader.rest;
      continue;
    }
    Step& step = steps.emplace_back(rest[0]);
    for (const Shortcut& shortcut : shortcuts) {
      if (step.fetch == shortcut.fetch && step.action == shortcut.action)
        step = {Step::none, shortcut.both, step.operand};
    }
    rest = rest.subspan(1);
  }
  return steps;
}

}  // namespace marquet::core::cpu
