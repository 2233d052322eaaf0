#include "backends/cpu/products/tail_parts.hpp"

#include <cmath>

#include "backends/cpu/products/epilogue.hpp"

namespace marquet::core::cpu {
namespace {

// A value of a formula, from which the operations that made it can be peeled, the last first.
class Onion {
 public:
  Onion(const Formula& formula, const std::map<int, ByteTable>& tables, int at)
      : code_(&formula.code), tables_(&tables), at_(at) {}

  const Instruction* operator->() const { return &(*code_)[at_]; }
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
    if (!scale || !(x.peel_cast(u8, f32) || x.peel_cast(i8, f32))) return {};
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

Finish peel_clamp_or_gate(Onion& x) {
  Finish gate{.is_gated = true}, clamp;
  const bool is_gated = x.peel_gate([&](Onion& factor) {
    if (!factor.peel_clamp(gate)) return false;
    gate.intercept = factor.peel_number(Op::add).value_or(-0.0F);
    gate.slope = factor.peel_number(Op::multiply).value_or(1);
    return true;
  });
  if (!is_gated) x.peel_clamp(clamp);
  return is_gated ? gate : clamp;
}

void peel_function(Onion& x, Tail& tail) {
  if (x.peel(Op::tanh)) {
    tail.function = Tail::tanh;
  } else if (x.peel_gate([](Onion& factor) { return factor.peel(Op::sigmoid); })) {
    tail.function = Tail::swish;
  } else if (x->op == Op::multiply) {
    Onion half = x.argument(0), curve = x.argument(1);
    if (half.peel_number(Op::multiply) != 0.5F || curve.peel_number(Op::add) != 1 || !curve.peel(Op::erf)) return;
    tail.erf_scale = curve.peel_number(Op::multiply).value_or(1);
    if (curve == half) tail.function = Tail::gelu, x = half;
  }
}

}  // namespace

std::optional<TailParts> TailParts::of(Formula epilogue, const Shape& domain, std::span<const Type> types) {
  fold_numbers(epilogue);
  TailParts parts{.tables = std::make_shared<std::map<int, ByteTable>>(tabulate_bytes(epilogue))};
  Tail& tail = parts.numbers;
  const auto has_effect = [](const Instruction& step) { return step.op == Op::store || step.op == Op::bound; };
  if (std::ranges::count_if(epilogue.code, has_effect) + epilogue.results.size() != 1) return {};
  if (epilogue.results.empty()) parts.store = *std::ranges::find_if(epilogue.code, has_effect);
  Onion x(epilogue, *parts.tables, parts.store ? parts.store->arguments[0] : epilogue.results[0]);
  if (parts.store && (parts.store->op != Op::store || !is_plain(*parts.store, domain, x->type, types))) return {};

  // Accepts a load that is the same in every row, or one that is not, and notes it.
  const auto load_of = [&](std::optional<Instruction>& found, bool is_by_column) {
    return [&, is_by_column](Onion other) {
      const Instruction& load = *other.operator->();
      if (load.op != Op::load || !is_plain(load, domain, load.type, types) ||
          is_per_column(load, domain) != is_by_column)
        return false;
      return found = load, true;
    };
  };
  if (parts.store) tail.coding = x.peel_coding();
  if (x->type != f32) return {};
  tail.clamp = peel_clamp_or_gate(x);
  x.peel(Op::add, [&](Onion other) {
    tail.addend_decoding = other.peel_decoding();
    return load_of(parts.addend, false)(other);
  });
  if (const std::optional decoding = x.peel_decoding()) {
    const std::optional coding = x.peel_coding();
    if (!coding) return {};
    tail.rounding = {*coding, *decoding};
  }
  peel_function(x, tail);
  x.peel(Op::add, load_of(parts.bias, true));
  x.peel(Op::multiply, load_of(parts.scales, true));
  if (x.peel_cast(i32, f32)) {
    x.peel(Op::subtract, load_of(parts.offsets, true));
    tail.sums = x.peel_cast(f32, i32) ? Tail::integers_as_floats : Tail::integers;
  }
  return x->op == Op::result ? std::optional(parts) : std::nullopt;
}

}  // namespace marquet::core::cpu
