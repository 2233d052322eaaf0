#include "backends/gpu/indices.hpp"

#include <bit>
#include <numeric>

#include "ir/loops.hpp"

namespace marquet::core::gpu {
namespace {

using VariableName = std::function<std::string(const Atom&)>;

std::string atom_text(const Atom& atom, const VariableName& variable_name) {
  if (atom.is_variable()) return variable_name(atom);
  const std::string left = expression_text(atom.left, variable_name);
  const std::string right = expression_text(atom.right, variable_name);
  if (atom.kind == Atom::minimum) return fmt::format("lesser({}, {})", left, right);
  if (atom.kind == Atom::maximum) return fmt::format("greater({}, {})", left, right);

  const auto divisor = static_cast<uint64_t>(atom.right.constant());
  if (atom.right.is_constant() && std::has_single_bit(divisor)) {
    return atom.kind == Atom::quotient ? fmt::format("(({}) >> {})", left, std::countr_zero(divisor))
                                       : fmt::format("(({}) & {})", left, divisor - 1);
  }
  return fmt::format("{}{}({}, {})", always_at_most(0, atom.left) ? "" : "floor_",
                     atom.kind == Atom::quotient ? "quotient" : "modulo", left, right);
}

Expr with_axis(Expr value, int axis, Expr position) {
  return replace(value, [&](const Atom& atom) {
    return atom.kind == Atom::axis && atom.number == axis ? std::optional(position) : std::nullopt;
  });
}

}  // namespace

void for_each_variable(Expr value, const std::function<void(const Atom&)>& visit) {
  for (const Term& term : value.terms()) {
    for (const Atom* atom : term.factors) {
      if (atom->is_variable()) visit(*atom);
      for_each_variable(atom->left, visit);
      for_each_variable(atom->right, visit);
    }
  }
}

std::string expression_text(Expr value, const VariableName& variable_name) {
  std::string text;
  for (const Term& term : value.terms()) {
    if (!text.empty()) text += " + ";
    for (const Atom* const& atom : term.factors) {
      text += (&atom == term.factors.data() ? "" : " * ") + atom_text(*atom, variable_name);
    }
    if (term.coefficient != 1) text += fmt::format(" * {}", term.coefficient);
  }
  if (text.empty()) return std::to_string(value.constant());
  return value.constant() == 0 ? text : fmt::format("{} + {}", text, value.constant());
}

Guard coarsened(const Guard& guard) {
  int64_t unit = guard.extent.constant();
  for (const Expr side : {guard.position, guard.extent}) {
    for (const Term& term : side.terms()) unit = std::gcd(unit, term.coefficient);
  }
  return unit > 1 ? Guard{guard.position / unit, guard.extent / unit} : guard;
}

Index digits_of(Expr number, const Shape& extents) {
  Index digits(extents.size());
  size_t first = 0;
  while (first + 1 < extents.size() && extents[first] == 1) ++first;
  for (size_t axis = extents.size(); axis-- > first;) {
    digits[axis] = axis == first ? number : number % extents[axis];
    number = number / extents[axis];
  }
  return digits;
}

int nearest_axis(const Instruction& access, const Shape& shape, std::span<const int64_t> symbols) {
  int nearest = -1;
  int64_t least = INT64_MAX;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const int64_t distance = step_along(access.index[0], axis, symbols);
    if (distance == 0 || distance > least) continue;
    nearest = axis;
    least = distance;
  }
  return nearest;
}

int vector_lanes(const Instruction& access, const Shape& shape, int axis, int limit) {
  for (int lanes = limit; lanes > 1; lanes /= 2) {
    if (always_at_most(shape[axis] + 1, lanes)) continue;
    const Expr start = Expr::axis(axis, ceil_div(shape[axis], lanes)) * lanes;
    const Expr first = with_axis(access.index[0], axis, start);
    if (first % lanes == 0 && with_axis(access.index[0], axis, start + lanes - 1) == first + lanes - 1) return lanes;
  }
  return 1;
}

}  // namespace marquet::core::gpu
