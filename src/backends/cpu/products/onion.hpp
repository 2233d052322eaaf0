#pragma once

#include <cmath>

#include "backends/cpu/formula/simplify.hpp"
#include "backends/cpu/simd/tail.hpp"

namespace marquet::core::cpu {

// A value of a formula, from which the operations that made it can be peeled, the last first.
class Onion {
 public:
  Onion(const Formula& formula, const std::map<int, ByteTable>& tables, int at)
      : code_(&formula.code), tables_(&tables), at_(at) {}

  const Instruction* operator->() const { return &(*code_)[at_]; }
  const Instruction& operator*() const { return (*code_)[at_]; }
  bool operator==(const Onion& other) const { return at_ == other.at_; }
  Onion argument(int number) const {
    Onion inner = *this;
    inner.at_ = (*this)->arguments[number];
    return inner;
  }

  bool peel(Op op) { return (*this)->op == op && !tables_->contains(at_) && (*this = argument(0), true); }
  bool peel_cast(Type from, Type to) {
    return (*this)->op == Op::cast && (*this)->type == to && argument(0)->type == from && peel(Op::cast);
  }
  // Peels an operation whose other argument is acceptable.
  template <class Accept>
  bool peel(Op op, Accept accept) {
    if ((*this)->op != op) return false;
    for (int other = 1; other >= (op == Op::subtract || op == Op::divide ? 1 : 0); --other) {
      if (accept(argument(other))) return *this = argument(1 - other), true;
    }
    return false;
  }
  std::optional<float> peel_number(Op op) {
    std::optional<float> number;
    peel(op, [&](Onion other) {
      if (other->op == Op::constant && other->type == f32 && !std::isnan(other->real)) number = other->real;
      return number.has_value();
    });
    return number;
  }

  std::optional<Tail::Coding> peel_coding() {
    Onion x = *this;
    const auto table = tables_->find(at_);
    if (table != tables_->end()) x = argument(0);
    const Type type = x->type;
    if (!is_byte(type) || !x.peel_cast(f32, type)) return {};
    const float zero = x.peel_number(Op::add).value_or(0), lowest = type == i8 ? -128 : 0;
    const std::optional scale = x.peel(Op::round) ? x.peel_number(Op::divide) : std::nullopt;
    const std::optional quantizer = scale ? Quantizer::of(*scale, zero, lowest, lowest + 255) : std::nullopt;
    if (!quantizer) return {};
    *this = x;
    return Tail::Coding{*quantizer, table != tables_->end() ? table->second.data() : nullptr};
  }

  std::optional<Tail::Decoding> peel_decoding() {
    Onion x = *this;
    const std::optional scale = x.peel_number(Op::multiply);
    const float zero = x.peel_number(Op::subtract).value_or(0);
    if (!scale || zero != std::round(zero) || std::abs(zero) > 256 || !(x.peel_cast(u8, f32) || x.peel_cast(i8, f32)))
      return {};
    *this = x;
    return Tail::Decoding{x->type == i8, zero, *scale};
  }

  bool peel_clamp(Finish& finish) {
    const Onion start = *this;
    finish.high = peel_number(Op::minimum).value_or(HUGE_VALF);
    finish.low = peel_number(Op::maximum).value_or(-HUGE_VALF);
    return finish.clamps = *this != start;
  }

  // x * f(x), where `peel_factor` peels f.
  template <class Peel>
  bool peel_gate(Peel peel_factor) {
    return peel(Op::multiply, [&](Onion factor) {
      const Onion x = factor == argument(0) ? argument(1) : argument(0);
      return peel_factor(factor) && factor == x;
    });
  }

 private:
  const std::vector<Instruction>* code_;
  const std::map<int, ByteTable>* tables_;
  int at_;
};

}  // namespace marquet::core::cpu
