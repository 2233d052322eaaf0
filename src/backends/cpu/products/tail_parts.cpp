#include "backends/cpu/products/tail_parts.hpp"

#include "backends/cpu/products/epilogue.hpp"
#include "backends/cpu/products/onion.hpp"

namespace marquet::core::cpu {
namespace {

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

// As a transposed convolution and depth-to-space store. Wide planes are better left to a transposing copy.
bool suits_scattering(const Instruction& store, const Shape& domain, std::span<const Type> types) {
  if (store.op != Op::store || !is_regular(store, f32, types)) return false;
  const int column = static_cast<int>(domain.size()) - 1;
  const auto mixes = [&](const Term& term) {
    uint64_t axes = 0;
    for (const Atom* atom : term.factors) axes |= to_expr(*atom).axes();
    return (axes >> column) != 0 && axes != uint64_t{1} << column;
  };
  if (std::ranges::any_of(store.index[0].terms(), mixes)) return false;
  Index point = axes_of(domain);
  constexpr int64_t run = 8;
  point[column] = point[column] * run + Expr::axis(column + 1, run);
  const bool has_runs = stride_along(substitute(store.index[0], point), column + 1) == 1;
  return has_runs || always_at_most(domain.back(), stride_along(store.index[0], column - 1) == 1 ? 8 : 32);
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
  if (parts.store && !is_plain(*parts.store, domain, x->type, types) && !suits_scattering(*parts.store, domain, types))
    return {};

  const auto per_column = [&](std::optional<Instruction>& found) {
    return [&](Onion other) {
      if (other->op != Op::load || !is_regular(*other, other->type, types) || !is_per_column(*other, domain))
        return false;
      return found = *other, true;
    };
  };
  if (parts.store) tail.coding = x.peel_coding();
  if (x->type != f32) return {};
  tail.clamp = peel_clamp_or_gate(x);
  for (size_t n = 0; n < parts.addends.size(); ++n) {
    x.peel(Op::add, [&](Onion other) {
      const std::optional decoding = other.peel_decoding();
      if (other->op != Op::load || !is_plain(*other, domain, other->type, types) || is_per_column(*other, domain))
        return false;
      tail.addends[n].decoding = decoding;
      return parts.addends[n] = *other, true;
    });
  }
  if (const std::optional decoding = x.peel_decoding()) {
    const std::optional coding = x.peel_coding();
    if (!coding) return {};
    tail.rounding = {*coding, *decoding};
  }
  peel_function(x, tail);
  if (!x.peel(Op::add, per_column(parts.bias))) tail.shift = x.peel_number(Op::add).value_or(-0.0F);
  if (!x.peel(Op::multiply, per_column(parts.scales))) tail.factor = x.peel_number(Op::multiply).value_or(1);
  if (x.peel_cast(i32, f32)) {
    x.peel(Op::subtract, per_column(parts.offsets));
    tail.sums = x.peel_cast(f32, i32) ? Tail::integers_as_floats : Tail::integers;
  }
  return x->op == Op::result ? std::optional(parts) : std::nullopt;
}

}  // namespace marquet::core::cpu
