#include "ir/formula.hpp"

#include <algorithm>
#include <bit>

#include "ir/scalar.hpp"

namespace marquet::core {

std::string_view to_string(Op op) {
  constexpr std::string_view names[] = {
      "constant",  "position",   "inside",   "load",       "result",      "store",   "bound",   "cast",       "bitcast",
      "round_f16", "round_bf16", "negate",   "abs",        "floor",       "ceil",    "round",   "sqrt",       "exp",
      "expm1",     "log",        "log1p",    "sin",        "cos",         "tan",     "tanh",    "erf",        "sigmoid",
      "add",       "subtract",   "multiply", "divide",     "remainder",   "minimum", "maximum", "power",      "atan2",
      "bit_and",   "bit_or",     "bit_xor",  "shift_left", "shift_right", "equal",   "less",    "less_equal", "select"};
  static_assert(std::size(names) == static_cast<size_t>(Op::select) + 1);
  return names[static_cast<int>(op)];
}

int arity(Op op) { return op < Op::store ? 0 : op < Op::add ? 1 : op < Op::select ? 2 : 3; }

bool Instruction::operator==(const Instruction& other) const {
  // By bits, so that NaN equals itself and -0 differs from 0.
  return op == other.op && type == other.type && arguments == other.arguments && source == other.source &&
         index == other.index && guards == other.guards && integer == other.integer &&
         std::bit_cast<uint64_t>(real) == std::bit_cast<uint64_t>(other.real);
}

const Instruction* Formula::only_load() const {
  return code.size() == 1 && code[0].op == Op::load ? code.data() : nullptr;
}

int Formula::arithmetic() const {
  return static_cast<int>(std::ranges::count_if(code, [](const Instruction& step) { return step.op >= Op::bound; }));
}

std::vector<Expr> Formula::positions() const {
  std::vector<Expr> found;
  for (const Instruction& instruction : code) {
    found.insert(found.end(), instruction.index.begin(), instruction.index.end());
    for (const Guard& guard : instruction.guards) found.push_back(guard.position);
  }
  return found;
}

Formula substitute(const Formula& formula, std::span<const Expr> positions) {
  FormulaWriter writer;
  const Index index(positions.begin(), positions.end());
  const std::vector<Scalar> results = writer.splice(formula, &index);
  return writer.finish(results);
}

uint64_t hash(const Instruction& instruction) {
  uint64_t state = mix_hash(static_cast<uint64_t>(instruction.op) << 8 | instruction.type, instruction.source);
  state = mix_hash(mix_hash(state, instruction.integer), std::bit_cast<uint64_t>(instruction.real));
  for (const int argument : instruction.arguments) state = mix_hash(state, argument);
  for (const Expr position : instruction.index) state = mix_hash(state, position.hash());
  for (const Guard& guard : instruction.guards) state = mix_hash(state, guard.position.hash());
  return state;
}

uint64_t hash(const Formula& formula) {
  uint64_t state = 0;
  for (const Instruction& instruction : formula.code) state = mix_hash(state, hash(instruction));
  return state;
}

std::string to_string(const Formula& formula) {
  std::string text;
  for (const Instruction& step : formula.code) {
    text += fmt::format("    %{} = {} {}", &step - formula.code.data(), to_string(step.op), step.type);
    if (step.op == Op::constant)
      text += is_float(step.type) ? fmt::format(" {}", step.real) : fmt::format(" {}", step.integer);
    if (step.source >= 0) text += fmt::format(" v{}", step.source);
    if (!step.index.empty()) text += fmt::format(" {}", step.index);
    for (int n = 0; n < arity(step.op); ++n) text += fmt::format(" %{}", step.arguments[n]);
    for (const Guard& guard : step.guards) text += fmt::format(" if {} in {}", guard.position, guard.extent);
    text += '\n';
  }
  return text;
}

}  // namespace marquet::core
