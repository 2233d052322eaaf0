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

  // Takes steps that are exactly these.
  bool take(std::initializer_list<Step> steps) {
    const auto are_equal = [](Step x, Step y) {
      return x.fetch == y.fetch && x.action == y.action && x.operand == y.operand;
    };
    if (rest.size() < steps.size() || !std::ranges::equal(rest.first(steps.size()), steps, are_equal)) return false;
    rest = rest.subspan(steps.size());
    return true;
  }

  std::span<const Step> rest;
};

void write(Step::Action action, std::initializer_list<float> constants, std::vector<Step>& steps) {
  for (const float constant : constants) steps.push_back({Step::none, action, std::bit_cast<uint32_t>(constant)});
}

bool is_code(float value) { return std::abs(value) <= 65536 && value == std::round(value); }

bool merge_quantize(Reader& reader, std::vector<Step>& steps) {
  float scale = 0, zero = 0, low = 0, high = 0, floor = -HUGE_VALF;
  reader.take(Step::at_least, floor);
  if (!reader.take(Step::divide, scale) || !reader.take(Step::round)) return false;
  reader.take(Step::add, zero);
  if (!reader.take(Step::at_least, low) || !reader.take(Step::at_most, high) || !reader.take(Step::to_integer))
    return false;
  const std::optional found = Quantizer::of(scale, zero, low, high);
  if (!found || floor > found->high) return false;
  write(Step::quantize, {std::max(floor, found->low), found->high, scale, found->reciprocal, zero}, steps);
  return true;
}

bool merge_quantize_by(Reader& reader, std::vector<Step>& steps) {
  const std::span<const Step> all = reader.rest;
  float low = 0, high = 0;
  if (!reader.take(Step::divide, Step::uniform) || !reader.take(Step::round) ||
      !reader.take(Step::add, Step::uniform) || !reader.take(Step::at_least, low) ||
      !reader.take(Step::at_most, high) || !reader.take(Step::to_integer) || !is_code(low) || !is_code(high)) {
    return false;
  }
  for (const int n : {0, 2, 3, 4}) steps.push_back({Step::none, Step::quantize_by, all[n].operand});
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

bool merge_scaling(Reader& reader, std::vector<Step>& steps) {
  const std::span<const Step> all = reader.rest;
  if (!reader.take(Step::take, Step::lanes) || !reader.take(Step::subtract_integer, Step::per_column) ||
      !reader.take(Step::to_float) || !reader.take(Step::multiply, Step::per_column)) {
    return false;
  }
  for (const int n : {0, 1, 3}) steps.push_back({Step::none, Step::scale_sums, all[n].operand});
  return true;
}

bool merge_gelu(Reader& reader, std::vector<Step>& steps) {
  // The argument is read again from where it was fetched or saved.
  const Step first = reader.rest[0];
  const bool is_saved = reader.take(Step::save);
  if (!is_saved && !reader.take(Step::take, Step::lanes)) return false;
  const Step again = is_saved ? Step{Step::slot, Step::take, first.operand} : first;
  float scale = 0;
  if (!reader.take(Step::multiply, scale) ||
      !reader.take({{Step::none, Step::erf, 0}, {Step::constant, Step::add, std::bit_cast<uint32_t>(1.0F)}}) ||
      reader.rest.empty())
    return false;
  const uint32_t slot = reader.rest[0].operand;
  const auto is_needed = [&](Step step) {
    return step.fetch == Step::slot && (step.operand == slot || (is_saved && step.operand == first.operand));
  };
  if (!reader.take(Step::save) ||
      !reader.take({again,
                    {Step::constant, Step::multiply, std::bit_cast<uint32_t>(0.5F)},
                    {Step::slot, Step::multiply, slot}}) ||
      std::ranges::any_of(reader.rest, is_needed)) {
    return false;
  }
  if (!is_saved) steps.push_back({Step::none, Step::take_lanes, first.operand});
  write(Step::gelu, {scale}, steps);
  return true;
}

}  // namespace

std::vector<ChainStep> shortened(std::span<const ChainStep> rest) {
  std::vector<Step> steps;
  while (!rest.empty()) {
    Reader reader(rest);
    const auto merges = [&](auto merge) { return merge(reader = Reader(rest), steps); };
    if (merges(merge_quantize) || merges(merge_quantize_by) || merges(merge_dequantize) || merges(merge_scaling) ||
        merges(merge_gelu)) {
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
