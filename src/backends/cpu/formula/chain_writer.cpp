#include "backends/cpu/formula/chain_writer.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace marquet::core::cpu {
namespace {

using Step = ChainStep;

struct Spelling {
  Op op;
  Step::Action on_floats, on_integers = Step::take;
  bool commutes = false;
};

constexpr Spelling spellings[] = {
    {Op::round_f16, Step::round_f16},
    {Op::round_bf16, Step::round_bf16},
    {Op::floor, Step::floor},
    {Op::ceil, Step::ceil},
    {Op::round, Step::round},
    {Op::sqrt, Step::sqrt},
    {Op::exp, Step::exp},
    {Op::expm1, Step::expm1},
    {Op::log, Step::log},
    {Op::log1p, Step::log1p},
    {Op::sin, Step::sin},
    {Op::cos, Step::cos},
    {Op::tan, Step::tan},
    {Op::tanh, Step::tanh},
    {Op::erf, Step::erf},
    {Op::sigmoid, Step::sigmoid},
    {Op::add, Step::add, Step::add_integer, true},
    {Op::subtract, Step::subtract, Step::subtract_integer},
    {Op::multiply, Step::multiply, Step::multiply_integer, true},
    {Op::divide, Step::divide},
    {Op::remainder, Step::remainder},
    {Op::minimum, Step::minimum, Step::minimum_integer, true},
    {Op::maximum, Step::maximum, Step::maximum_integer, true},
    {Op::power, Step::power},
    {Op::atan2, Step::atan2},
    {Op::bit_and, Step::take, Step::bit_and, true},
    {Op::bit_or, Step::take, Step::bit_or, true},
    {Op::bit_xor, Step::take, Step::bit_xor, true},
    {Op::shift_left, Step::take, Step::shift_left},
    {Op::shift_right, Step::take, Step::shift_right},
    {Op::equal, Step::equal, Step::equal_integer, true},
    {Op::less, Step::less, Step::less_integer},
    {Op::less_equal, Step::less_equal, Step::less_integer},
};

const Spelling& spelling_of(Op op) { return *std::ranges::find(spellings, op, &Spelling::op); }

}  // namespace

bool ChainWriter::can_compute(const Formula& formula, const Instruction& instruction) {
  const Op op = instruction.op;
  if (size_of(instruction.type) > 4 || op == Op::inside) return false;
  if (arity(op) == 0 || op == Op::select) return true;
  const Type from = formula.code[instruction.arguments[0]].type;
  if (size_of(from) > 4) return false;
  if (op == Op::cast) return !(from == u32 && instruction.type == f32) && !(from == f32 && instruction.type == u32);
  if (op == Op::divide || op == Op::remainder) return from == f32;
  const bool orders = op == Op::minimum || op == Op::maximum || op == Op::less || op == Op::less_equal;
  return !orders || from != u32;
}

Step::Fetch ChainWriter::fetch_of(Type storage) {
  if (size_of(storage) == 4) return Step::lanes;
  if (is_float(storage)) return storage == f16 ? Step::from_f16 : Step::from_bf16;
  if (size_of(storage) == 2) return storage == i16 ? Step::from_i16 : Step::from_u16;
  return storage == i8 ? Step::from_i8 : Step::from_u8;
}

ChainWriter::ChainWriter(const Formula& formula, std::vector<int> uses)
    : formula_(formula), uses_(std::move(uses)), sources_(formula.code.size()) {}

void ChainWriter::save_if_needed() {
  if (held_ < 0 || uses_[held_] == 0 || sources_[held_].fetch != Step::none) return;
  steps.push_back({Step::none, Step::save, slots});
  sources_[held_] = {Step::slot, slots++};
}

void ChainWriter::hold(int value, bool will_change) {
  if (held_ != value) {
    save_if_needed();
    steps.push_back({sources_[value].fetch, Step::take, sources_[value].operand});
    held_ = value;
  }
  --uses_[value];
  if (will_change) save_if_needed();
}

void ChainWriter::act(Action action, int value) {
  --uses_[value];
  steps.push_back({sources_[value].fetch, action, sources_[value].operand});
}

template <class T>
void ChainWriter::act_with(Action action, T constant) {
  steps.push_back({Step::constant, action, std::bit_cast<uint32_t>(constant)});
}

void ChainWriter::wrap(Type type) {
  const int spare = 32 - 8 * static_cast<int>(size_of(type));
  if (spare == 0) return;
  if (type == boolean) {
    act_with(Step::equal_integer, 0);
    act_with(Step::bit_xor, 1);
  } else if (is_signed(type)) {
    act_with(Step::shift_left, spare);
    act_with(Step::shift_right, spare);
  } else {
    act_with(Step::bit_and, UINT32_MAX >> spare);
  }
}

void ChainWriter::convert(Type to, Type from) {
  if (to == f32) return act(Step::to_float);
  if (from != f32) {
    const bool fits = from == boolean || (size_of(from) < size_of(to) && (is_signed(to) || !is_signed(from)));
    if (!fits) wrap(to);
  } else if (to == boolean) {
    act_with(Step::equal, 0.0F);
    act_with(Step::bit_xor, 1);
  } else {
    if (to != i32) {
      act_with(Step::at_least, static_cast<float>(saturate_to(to, -HUGE_VAL)));
      act_with(Step::at_most, static_cast<float>(saturate_to(to, HUGE_VAL)));
    }
    act(Step::to_integer);
  }
}

void ChainWriter::compute_unary(const Instruction& instruction) {
  const Type type = instruction.type, from = formula_.code[instruction.arguments[0]].type;
  hold(instruction.arguments[0]);
  if (instruction.op == Op::cast) {
    convert(type, from);
  } else if (instruction.op == Op::bitcast) {
    wrap(type);
  } else if (instruction.op == Op::negate) {
    type == f32 ? act_with(Step::bit_xor, -0.0F) : act_with(Step::multiply_integer, -1);
    wrap(type);
  } else if (instruction.op == Op::abs) {
    if (type == f32) act_with(Step::bit_and, INT32_MAX);
    if (type != f32 && is_signed(type)) act(Step::abs_integer), wrap(type);
  } else {
    act(spelling_of(instruction.op).on_floats);
  }
}

// Turns the two steps that began x * sigmoid(x) into all of it, if nothing else needs what they made.
bool ChainWriter::merge_swish(int gate, int value) {
  const Instruction& sigmoid = formula_.code[gate];
  if (sigmoid.op != Op::sigmoid || sigmoid.arguments[0] != value || uses_[gate] != 1 ||
      steps.back().action != Step::sigmoid || held_ != gate) {
    return false;
  }
  --uses_[gate];
  steps.pop_back();
  if (--uses_[value] == 0 && steps.back().action == Step::save && steps.back().operand == sources_[value].operand &&
      sources_[value].fetch == Step::slot) {
    steps.pop_back();
  }
  act(Step::swish);
  return true;
}

void ChainWriter::compute_binary(const Instruction& instruction) {
  const Op op = instruction.op;
  const Spelling& spelling = spelling_of(op);
  auto [left, right, unused] = instruction.arguments;
  const Type type = formula_.code[left].type;
  const bool is_reversed = op == Op::less_equal && type != f32;
  const bool would_rather_swap = held_ == right || formula_.code[left].op == Op::constant;
  if (is_reversed || (spelling.commutes && would_rather_swap)) std::swap(left, right);

  Action action = type == f32 ? spelling.on_floats : spelling.on_integers;
  if (formula_.code[right].op == Op::constant && !std::isnan(formula_.code[right].real)) {
    if (action == Step::maximum) action = Step::at_least;
    if (action == Step::minimum) action = Step::at_most;
  }
  if (action == Step::shift_right && !is_signed(type)) action = Step::shift_right_unsigned;
  if (type == f32 && op == Op::multiply && merge_swish(left, right)) return;
  hold(left);
  act(action, right);
  if (is_reversed) act_with(Step::bit_xor, 1);
  if (op == Op::add || op == Op::subtract || op == Op::multiply || op == Op::shift_left) wrap(type);
}

void ChainWriter::compute(int number) {
  const Instruction& instruction = formula_.code[number];
  if (instruction.op == Op::constant) {
    const auto bits = instruction.type == f32 ? std::bit_cast<uint32_t>(static_cast<float>(instruction.real))
                                              : static_cast<uint32_t>(instruction.integer);
    return define(number, Step::constant, bits);
  }
  if (instruction.op == Op::select) {
    hold(instruction.arguments[0], false);
    steps.push_back({Step::none, Step::save, 0});
    hold(instruction.arguments[1]);
    act(Step::select, instruction.arguments[2]);
  } else {
    arity(instruction.op) == 1 ? compute_unary(instruction) : compute_binary(instruction);
  }
  held_ = number;
}

void ChainWriter::look_up(int number, uint32_t operand) {
  hold(formula_.code[number].arguments[0]);
  steps.push_back({Step::none, Step::look_up, operand});
  if (formula_.code[number].type == i8) wrap(i8);
  held_ = number;
}

void ChainWriter::store(int value, Type storage, uint32_t operand) {
  hold(value, false);
  // The two enumerations list the storage types in the same order.
  const auto action = static_cast<Action>(Step::store + (fetch_of(storage) - Step::lanes));
  steps.push_back({Step::none, action, operand});
}

}  // namespace marquet::core::cpu
