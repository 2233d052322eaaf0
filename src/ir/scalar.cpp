#include "ir/scalar.hpp"

#include <algorithm>
#include <cmath>

namespace marquet::core {
namespace {

// Applies `change` to every expression of an instruction that may hold an axis or a datum.
void change_positions(Instruction& instruction, const Replacement& change) {
  const auto apply_to = [&](Expr& position) {
    if (position.axes() != 0 || position.uses_data()) position = replace(position, change);
  };
  std::ranges::for_each(instruction.index, apply_to);
  for (Guard& guard : instruction.guards) apply_to(guard.position);
}

// Drops the guards that always hold or repeat. Returns false if one never holds.
bool simplify_guards(Guards& guards) {
  Guards kept;
  for (const Guard& guard : guards) {
    if (always_at_most(guard.position, -1) || always_at_most(guard.extent, guard.position) || guard.extent == 0)
      return false;
    if (always_at_most(0, guard.position) && always_at_most(guard.position + 1, guard.extent)) continue;
    if (std::ranges::count(kept, guard) == 0) kept.push_back(guard);
  }
  guards = std::move(kept);
  return true;
}

bool is_positive_zero(const Instruction& instruction) {
  return instruction.op == Op::constant && instruction.integer == 0 && instruction.real == 0 &&
         !std::signbit(instruction.real);
}

// Makes a plain number a constant of the other's type, and checks that the two then agree.
void unify(Scalar& left, Scalar& right, Op op) {
  invariant(!left.is_number() || !right.is_number(), "an operation on two plain numbers has no type");
  if (left.is_number()) left = right.writer().real(right.type(), left.number());
  if (right.is_number()) right = left.writer().real(left.type(), right.number());
  require(left.type() == right.type(), "{} needs operands of one type, but they are {} and {}", to_string(op),
          left.type(), right.type());
}

void check_type(Op op, Type type) {
  const bool floats_only = (op >= Op::floor && op <= Op::sigmoid) || op == Op::power || op == Op::atan2;
  const bool integers_only = op >= Op::bit_and && op <= Op::shift_right;
  require(is_float(type) ? !integers_only : !floats_only, "{} is not defined for type {}", to_string(op), type);
}

}  // namespace

Type Scalar::type() const { return (*writer_)[*this].type; }

Scalar FormulaWriter::real(Type type, double value) {
  alignas(8) std::byte element[8];
  write_real(type, element, 0, value);
  if (!is_float(storage_type(type))) return integer(type, read_integer(type, element, 0));
  return add({.op = Op::constant, .type = register_type(type), .real = read_real(type, element, 0)});
}

Scalar FormulaWriter::integer(Type type, int64_t value) {
  if (is_float(storage_type(type))) return real(type, static_cast<double>(value));
  alignas(8) std::byte element[8];
  write_integer(type, element, 0, value);
  return add({.op = Op::constant, .type = register_type(type), .integer = read_integer(type, element, 0)});
}

Scalar FormulaWriter::position(Expr value) { return add({.op = Op::position, .type = i64, .index = {value}}); }
Scalar FormulaWriter::inside(Guards guards) {
  return add({.op = Op::inside, .type = boolean, .guards = std::move(guards)});
}
Scalar FormulaWriter::result(int number, Type type) {
  return add({.op = Op::result, .type = register_type(type), .source = number});
}

Scalar FormulaWriter::load(int source, Type type, Index index, Guards guards) {
  return add({Op::load, register_type(type), {-1, -1, -1}, source, std::move(index), std::move(guards)});
}

void FormulaWriter::store(int destination, Index index, Scalar value, Guards guards) {
  add({Op::store, value.type(), {value.instruction(), -1, -1}, destination, std::move(index), std::move(guards)});
}

Expr FormulaWriter::bound(Scalar position, Expr extent) {
  const Scalar checked = add({Op::bound, i64, {cast(position, i64).instruction(), -1, -1}, -1, {extent}});
  return Expr::datum(checked.instruction(), extent);
}

std::optional<Scalar> FormulaWriter::simplify(Instruction& instruction) {
  const auto argument = [&](int n) -> const Instruction& { return code_[instruction.arguments[n]]; };
  const auto forward = [&](int n) { return Scalar(*this, instruction.arguments[n]); };
  if (!simplify_guards(instruction.guards)) return integer(instruction.type, 0);

  switch (instruction.op) {
    case Op::position:
      if (instruction.index[0].is_constant()) return integer(i64, instruction.index[0].constant());
      break;
    case Op::inside:
      if (instruction.guards.empty()) return integer(boolean, 1);
      break;
    case Op::cast:
      if (argument(0).type == instruction.type) return forward(0);
      if (argument(0).op == Op::constant && is_float(argument(0).type)) return real(instruction.type, argument(0).real);
      if (argument(0).op == Op::constant && !is_float(instruction.type))
        return integer(instruction.type, argument(0).integer);
      break;
    case Op::round_f16:
    case Op::round_bf16:
      if (argument(0).op == instruction.op) return forward(0);
      break;
    case Op::select:
      if (argument(0).op == Op::constant) return forward(argument(0).integer != 0 ? 1 : 2);
      if (instruction.arguments[1] == instruction.arguments[2]) return forward(1);
      // A guarded load gives 0 by itself.
      if (argument(0).op == Op::inside && argument(1).op == Op::load && is_positive_zero(argument(2))) {
        Instruction load = argument(1);
        load.guards.insert(load.guards.end(), argument(0).guards.begin(), argument(0).guards.end());
        return add(std::move(load));
      }
      break;
    default:
      break;
  }
  return {};
}

Scalar FormulaWriter::add(Instruction instruction) {
  if (const std::optional<Scalar> simpler = simplify(instruction)) return *simpler;
  const uint64_t key = hash(instruction);
  for (auto [entry, end] = by_hash_.equal_range(key); entry != end; ++entry) {
    if (code_[entry->second] == instruction) return {*this, entry->second};
  }
  const int number = static_cast<int>(code_.size());
  by_hash_.emplace(key, number);
  code_.push_back(std::move(instruction));
  return {*this, number};
}

std::vector<Scalar> FormulaWriter::splice(const Formula& formula, const Index* positions, const Guards& guards,
                                          const Rewrite& rewrite) {
  std::vector<int> renumbered;
  const Replacement move = [&](const Atom& atom) -> std::optional<Expr> {
    if (atom.kind == Atom::axis && positions) return positions->at(atom.number);
    if (atom.kind != Atom::datum) return {};
    // A bound whose guards can never hold has become a constant.
    return code_[renumbered[atom.number]].op == Op::bound ? Expr::datum(renumbered[atom.number], atom.left) : 0;
  };
  for (Instruction instruction : formula.code) {
    for (int n = 0; n < arity(instruction.op); ++n) instruction.arguments[n] = renumbered[instruction.arguments[n]];
    change_positions(instruction, move);
    if (instruction.accesses_memory() || instruction.op == Op::bound) {
      instruction.guards.insert(instruction.guards.end(), guards.begin(), guards.end());
    }
    const std::optional<Scalar> replaced = rewrite ? rewrite(instruction) : std::nullopt;
    renumbered.push_back((replaced ? *replaced : add(std::move(instruction))).instruction());
  }
  std::vector<Scalar> results;
  results.reserve(formula.results.size());
  for (const int result : formula.results) results.emplace_back(*this, renumbered[result]);
  return results;
}

Formula FormulaWriter::finish(std::span<const Scalar> results) const {
  std::vector<bool> needed(code_.size());
  for (const Scalar& result : results) needed[result.instruction()] = true;
  const Replacement mark_data = [&](const Atom& atom) -> std::optional<Expr> {
    if (atom.kind == Atom::datum) needed[atom.number] = true;
    return {};
  };
  for (size_t n = code_.size(); n-- > 0;) {
    const Instruction& instruction = code_[n];
    if (!needed[n] && instruction.op != Op::store) continue;
    needed[n] = true;
    for (int k = 0; k < arity(instruction.op); ++k) needed[instruction.arguments[k]] = true;
    for (const Expr position : instruction.index) {
      if (position.uses_data()) replace(position, mark_data);
    }
    for (const Guard& guard : instruction.guards) {
      if (guard.position.uses_data()) replace(guard.position, mark_data);
    }
  }

  Formula formula;
  std::vector<int> renumbered(code_.size());
  bool has_data = false;
  for (size_t n = 0; n < code_.size(); ++n) {
    if (!needed[n]) continue;
    renumbered[n] = static_cast<int>(formula.code.size());
    Instruction& instruction = formula.code.emplace_back(code_[n]);
    for (int k = 0; k < arity(instruction.op); ++k) instruction.arguments[k] = renumbered[instruction.arguments[k]];
    has_data |= instruction.op == Op::bound;
    if (!has_data) continue;
    change_positions(instruction, [&](const Atom& atom) -> std::optional<Expr> {
      return atom.kind == Atom::datum ? std::optional(Expr::datum(renumbered[atom.number], atom.left)) : std::nullopt;
    });
  }
  for (const Scalar& result : results) formula.results.push_back(renumbered[result.instruction()]);
  return formula;
}

Formula rewritten(const Formula& formula,
                  const std::function<std::optional<Scalar>(FormulaWriter&, const Instruction&)>& rewrite) {
  FormulaWriter writer;
  const std::vector<Scalar> results =
      writer.splice(formula, nullptr, {}, [&](const Instruction& step) { return rewrite(writer, step); });
  return writer.finish(results);
}

Scalar apply(Op op, Scalar value) {
  check_type(op, value.type());
  return value.writer().add({op, value.type(), {value.instruction(), -1, -1}});
}

Scalar apply(Op op, Scalar left, Scalar right) {
  unify(left, right, op);
  check_type(op, left.type());
  const bool compares = op >= Op::equal && op <= Op::less_equal;
  return left.writer().add({op, compares ? boolean : left.type(), {left.instruction(), right.instruction(), -1}});
}

Scalar select(Scalar condition, Scalar then, Scalar otherwise) {
  unify(then, otherwise, Op::select);
  const int chooser = cast(condition, boolean).instruction();
  return then.writer().add({Op::select, then.type(), {chooser, then.instruction(), otherwise.instruction()}});
}

Scalar cast(Scalar value, Type type) {
  const Scalar converted = value.writer().add({Op::cast, register_type(type), {value.instruction(), -1, -1}});
  if (type != f16 && type != bf16) return converted;
  return apply(type == f16 ? Op::round_f16 : Op::round_bf16, converted);
}

Scalar bitcast(Scalar value, Type type) {
  invariant(size_of(value.type()) == size_of(type) && type == register_type(type), "a bitcast changes the width");
  return value.type() == type ? value : value.writer().add({Op::bitcast, type, {value.instruction(), -1, -1}});
}

}  // namespace marquet::core
