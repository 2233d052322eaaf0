#include "backends/cpu/products/nibble_weights.hpp"

#include "base/pages.hpp"

#include <cstring>
#include <numeric>

#include "ir/scalar.hpp"

namespace marquet::core::cpu {
namespace {

constexpr int summed_axis = 2;

// The steps of the sum for which an expression stays the same, as a divisor of `block`.
int64_t steady_for(Expr value, int64_t block) {
  for (const Term& term : value.terms()) {
    for (const Atom* atom : term.factors) {
      if (!to_expr(*atom).uses_axis(summed_axis)) continue;
      if (atom->is_variable()) return 1;
      const bool counts_blocks = atom->kind == Atom::quotient && atom->right.is_constant() &&
                                 atom->left.axes() == 1 << summed_axis && atom->left.constant() == 0 &&
                                 stride_along(atom->left, summed_axis) == 1;
      block = counts_blocks ? std::gcd(block, atom->right.constant())
                            : steady_for(atom->right, steady_for(atom->left, block));
    }
  }
  return block;
}

struct Parts {
  Operand codes, zeros, scales;  // The last two have an entry for each block.
  int64_t block;
  float lowest_code;
};

std::optional<Parts> parts_of(const Operand& weights) {
  const std::vector<Instruction>& steps = weights.formula.code;
  if (weights.shape.size() != 3 || weights.shape[0] != 1 || weights.formula.result().op != Op::multiply) return {};
  const auto [level, scale, unused] = weights.formula.result().arguments;
  const bool has_zero = steps[level].op == Op::subtract;
  const int code = has_zero ? steps[level].arguments[0] : level;
  if (steps[code].op != Op::cast || is_float(steps[steps[code].arguments[0]].type)) return {};

  FormulaWriter writer;
  const auto part = [&](int step) { return writer.finish(writer.splice({steps, {step}}, nullptr)[0]); };
  Parts parts{{weights.shape, part(code)},
              {weights.shape, has_zero ? part(steps[level].arguments[1]) : writer.finish(writer.real(f32, 0))},
              {weights.shape, part(scale)},
              0,
              is_signed(steps[steps[code].arguments[0]].type) ? -8.0F : 0.0F};
  for (const Expr position : joined(parts.zeros.formula.positions(), parts.scales.formula.positions())) {
    parts.block = steady_for(position, parts.block);
  }
  const int64_t depth = weights.shape[summed_axis].constant();
  if (parts.block == 0) parts.block = depth;
  if (parts.block % 8 != 0 || depth % 8 != 0) return {};
  for (Operand* parameter : {&parts.zeros, &parts.scales}) {
    parameter->shape[summed_axis] = divide_up(depth, parts.block);
    Index point = axes_of(parameter->shape);
    point[summed_axis] = point[summed_axis] * parts.block;
    parameter->formula = substitute(parameter->formula, point);
  }
  return parts;
}

// Makes a row of lanes from eight rows of codes. Returns all the bits that any code had.
uint32_t compress(const float* codes, int64_t width, int64_t columns, float lowest, uint32_t* lanes) {
  uint32_t seen = 0;
  std::fill_n(lanes, width, 0);
  for (int n = 0; n < 8; ++n) {
    for (int64_t column = 0; column < columns; ++column) {
      const auto code =
          static_cast<uint32_t>(static_cast<int32_t>(std::clamp(codes[n * width + column] - lowest, -1.0F, 16.0F)));
      seen |= code;
      lanes[column] |= code << 4 * n;
    }
  }
  return seen;
}

bool is_small_whole(float zero) {
  return zero >= -256 && zero <= 256 && zero == static_cast<float>(static_cast<int>(zero));
}

}  // namespace

Nibbles NibbleWeights::panel(const Panels& panels, int64_t number) const {
  Nibbles nibbles = form_;
  nibbles.data += number * panels.width * 4 * rows();
  nibbles.pitch = panels.pitch(number);
  return nibbles;
}

std::optional<NibbleWeights> NibbleWeights::pack(const Operand& weights, const Factors& factors,
                                                 const Loading& loading) {
  const std::optional<Parts> parts = parts_of(weights);
  if (!parts) return {};
  const auto packer = [&](const Operand& operand) {
    return Packer(Packer::arrange(operand, factors), factors, loading.example);
  };
  const Packer codes = packer(parts->codes), zeros = packer(parts->zeros), scales = packer(parts->scales);
  const Panels& panels = codes.panels();
  NibbleWeights result;
  const bool has_zeros = std::ranges::any_of(parts->zeros.formula.positions(), &Expr::axes);
  Nibbles& form = result.form_ = {.depth = panels.depth, .block = parts->block, .has_zeros = has_zeros};

  const int64_t bytes = round_up(panels.columns, panels.lanes) * 4 * result.rows();
  const std::shared_ptr<std::byte> packed = allocate_pages(bytes);
  std::atomic<bool> fits = true;
  for_each_panel(1, panels, loading, [&](int64_t /*group*/, int64_t panel, Context context) {
    if (!fits) return;
    const int64_t width = panels.pitch(panel) / 4;
    const auto computed = [&](const Packer& part) {
      auto* const values = context.scratch.take<float>(part.panels().depth * width);
      part.pack(0, panel, reinterpret_cast<std::byte*>(values), context);
      return values;
    };
    const float *const code_rows = computed(codes), *zero_row = computed(zeros), *scale_row = computed(scales);
    if (!std::all_of(zero_row, zero_row + zeros.panels().depth * width, is_small_whole)) fits = false;
    if (panel == 0) form.zero = *zero_row - parts->lowest_code;
    auto* next = reinterpret_cast<float*>(packed.get()) + panel * panels.width * result.rows();
    for (int64_t step = 0; step < form.depth; step += 8, next += width) {
      if (step % form.block == 0) {
        next = std::copy_n(scale_row, width, next);
        if (has_zeros)
          next =
              std::transform(zero_row, zero_row + width, next, [&](float zero) { return zero - parts->lowest_code; });
        scale_row += width;
        zero_row += width;
      }
      if (compress(code_rows + step * width, width, panels[panel].count, parts->lowest_code,
                   reinterpret_cast<uint32_t*>(next)) > 15)
        fits = false;
    }
  });
  if (!fits) return {};
  form.data = loading.keep(bytes, [&](std::byte* to) { std::memcpy(to, packed.get(), bytes); });
  return result;
}

}  // namespace marquet::core::cpu
