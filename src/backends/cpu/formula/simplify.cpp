#include "backends/cpu/formula/simplify.hpp"

#include <algorithm>

#include "backends/cpu/formula/tile.hpp"
#include "ir/scalar.hpp"

namespace marquet::core::cpu {
namespace {

bool is_pure(const Instruction& step) { return step.op > Op::bound; }
Number value_of(const Formula& formula, const Instruction& step, const std::vector<Number>& values) {
  const auto argument = [&](int n) { return values[step.arguments[n]]; };
  if (step.op == Op::constant) return number_of(step);
  if (step.op == Op::select) return argument(argument(0).integer != 0 ? 1 : 2);
  return compute(step.op, step.type, formula.code[step.arguments[0]].type, argument(0), argument(arity(step.op) - 1));
}

// The instructions after `source` that depend on nothing but it and constants.
std::vector<int> functions_of(const Formula& formula, int source) {
  std::vector<int> found;
  const auto is_known = [&](int n) {
    return n < 0 || n == source || formula.code[n].op == Op::constant || std::ranges::binary_search(found, n);
  };
  for (int n = source + 1; n < std::ssize(formula.code); ++n) {
    if (is_pure(formula.code[n]) && std::ranges::all_of(formula.code[n].arguments, is_known)) found.push_back(n);
  }
  return found;
}

}  // namespace

void fold_numbers(Formula& formula) {
  std::vector<Number> values(formula.code.size());
  const auto is_constant = [&](int n) { return n < 0 || formula.code[n].op == Op::constant; };
  for (size_t n = 0; n < values.size(); ++n) {
    Instruction& step = formula.code[n];
    if (step.op != Op::constant && !(is_pure(step) && std::ranges::all_of(step.arguments, is_constant))) continue;
    values[n] = value_of(formula, step, values);
    step = is_float(step.type) ? Instruction{.op = Op::constant, .type = step.type, .real = values[n].real}
                               : Instruction{.op = Op::constant, .type = step.type, .integer = values[n].integer};
  }
}

void absorb_borders(Formula& formula, std::span<const Type> types) {
  for (Instruction& choice : formula.code) {
    if (choice.op != Op::select) continue;
    const auto argument = [&](int n) { return formula.code[choice.arguments[n]]; };
    if (argument(1).op == Op::select && argument(1).arguments[0] == choice.arguments[0])
      choice.arguments[1] = argument(1).arguments[1];
    Instruction load = argument(1);
    const Instruction inside = argument(0), border = argument(2);
    if (inside.op != Op::inside || load.op != Op::load || border.op != Op::constant || inside.guards != load.guards ||
        types[load.source] != load.type) {
      continue;
    }
    load.integer = border.integer;
    load.real = border.real;
    choice = std::move(load);
  }
}

void absorb_negative_positions(Formula& formula) {
  for (Instruction& bound : formula.code) {
    if (bound.op != Op::bound || formula.code[bound.arguments[0]].op != Op::select) continue;
    const auto [condition, turned, position] = formula.code[bound.arguments[0]].arguments;
    const auto is_position_with = [&, position = position](int number, Op op, Expr value) {
      const Instruction& step = formula.code[number];
      if (step.op != op || step.arguments[0] != position) return false;
      const Instruction& other = formula.code[step.arguments[1]];
      return other.op == Op::constant ? value == other.integer : other.op == Op::position && other.index[0] == value;
    };
    if (!is_position_with(condition, Op::less, 0) || !is_position_with(turned, Op::add, bound.index[0])) continue;
    bound.arguments[0] = position;
    bound.integer = 1;
  }
}

void split_guards(Formula& formula, int column_axis) {
  const auto is_on_columns = [&](const Guard& guard) { return guard.position.uses_axis(column_axis); };
  const auto is_mixed = [&](const Instruction& step) {
    return step.op == Op::inside && std::ranges::any_of(step.guards, is_on_columns) &&
           !std::ranges::all_of(step.guards, is_on_columns);
  };
  if (std::ranges::none_of(formula.code, is_mixed)) return;
  formula = rewritten(formula, [&](FormulaWriter& writer, const Instruction& step) -> std::optional<Scalar> {
    if (!is_mixed(step)) return {};
    Guards columns, rows;
    std::ranges::partition_copy(step.guards, std::back_inserter(columns), std::back_inserter(rows), is_on_columns);
    return writer.inside(rows) & writer.inside(columns);
  });
}

std::map<int, ByteTable> tabulate_bytes(Formula& formula) {
  constexpr size_t fewest_steps = 6;
  std::map<int, ByteTable> tables;
  for (int source = 0; source < std::ssize(formula.code); ++source) {
    const Type type = formula.code[source].type;
    if (!is_byte(type) || formula.code[source].op == Op::constant) continue;
    std::vector<int> steps = functions_of(formula, source);
    while (!steps.empty() && !is_byte(formula.code[steps.back()].type)) steps.pop_back();
    if (steps.size() < fewest_steps || std::ranges::any_of(steps, [&](int n) { return tables.contains(n); })) continue;

    std::vector<Number> values(formula.code.size());
    std::ranges::transform(formula.code, values.begin(), number_of);
    ByteTable& table = tables[steps.back()];
    for (int bits = 0; bits < 256; ++bits) {
      values[source].integer = type == i8 ? static_cast<int8_t>(bits) : bits;
      for (const int n : steps) values[n] = value_of(formula, formula.code[n], values);
      table[bits] = static_cast<uint8_t>(values[steps.back()].integer);
    }
    formula.code[steps.back()] = {Op::cast, formula.code[steps.back()].type, {source, -1, -1}};
    source = steps.back() - 1;
  }
  return tables;
}

}  // namespace marquet::core::cpu
