#include "backends/gpu/weights.hpp"

#include <algorithm>
#include <cstring>

#include "ir/scalar.hpp"

namespace marquet::core::gpu {
namespace {

// Long rows start on whole vectors.
int64_t padded_length(int64_t length) { return length > 16 ? (length + 7) / 8 * 8 : length; }

Array with_longer_rows(const Array& array, int64_t old_length, int64_t length) {
  if (length == old_length) return array;
  const int64_t rows = array.size() / old_length;
  const Array longer = Array::allocate(array.type, {rows, length});
  const size_t size = size_of(array.type);
  std::memset(longer.data.get(), 0, longer.bytes());
  for (int64_t row = 0; row < rows; ++row) {
    std::memcpy(longer.data.get() + row * length * size, array.data.get() + row * old_length * size, old_length * size);
  }
  return longer;
}

// Gives its argument number. Kernels that share weights, like the steps of a recurrent layer, go on sharing them.
int add_constant(Plan& plan, Kernel& kernel, const Array& contents) {
  const auto same = std::ranges::find_if(plan.buffers, [&](const Buffer& buffer) {
    const Array& known = buffer.contents;
    return known.data && known.type == contents.type && known.size() == contents.size() &&
           std::memcmp(known.data.get(), contents.data.get(), known.bytes()) == 0;
  });
  kernel.arguments.push_back(static_cast<int>(same - plan.buffers.begin()));
  if (same == plan.buffers.end()) {
    plan.buffers.push_back(
        {.role = Buffer::constant, .type = contents.type, .elements = contents.size(), .contents = contents});
  }
  return static_cast<int>(kernel.arguments.size()) - 1;
}

bool has_infinity(const Array& narrow) {
  const uint16_t infinity = narrow.type == f16 ? 0x7c00 : 0x7f80;
  return std::ranges::any_of(std::span(narrow.as<uint16_t>(), narrow.size()),
                             [=](uint16_t bits) { return (bits & 0x7fff) == infinity; });
}

// The instruction that turns a byte that differs for every weight into a number; or -1.
int find_code_cast(const Operand& weights) {
  const std::vector<Instruction>& code = weights.formula.code;
  std::vector<uint64_t> axes;
  for (const Instruction& step : code) {
    uint64_t used = step.index.empty() ? 0 : step.index[0].axes();
    for (const int argument : step.arguments) used |= argument < 0 ? 0 : axes[argument];
    axes.push_back(used);
    const bool widens_byte = step.op == Op::cast && is_float(step.type) && size_of(code[step.arguments[0]].type) == 1;
    if (widens_byte && used == flatten(axes_of(weights.shape), weights.shape).axes()) {
      return static_cast<int>(axes.size()) - 1;
    }
  }
  return -1;
}

// Eight to a word, counted from the least, if that is enough.
std::optional<std::pair<Array, int>> as_nibbles(const Array& codes) {
  const std::span<const uint8_t> bytes(codes.as<uint8_t>(), codes.size());
  const auto value_of = [&](uint8_t byte) -> int { return codes.type == i8 ? static_cast<int8_t>(byte) : byte; };
  const auto [least, most] = std::ranges::minmax(bytes, {}, value_of);
  if (value_of(most) - value_of(least) > 15) return {};
  const Array words = Array::allocate(u32, {codes.size() / 8});
  for (size_t pair = 0; pair < words.bytes(); ++pair) {
    words.as<uint8_t>()[pair] = ((bytes[2 * pair] - least) & 15) | ((bytes[2 * pair + 1] - least) & 15) << 4;
  }
  return std::pair(words, value_of(least));
}

void pack_codes(Plan& plan, Kernel& kernel, Operand& weights, int cast_number) {
  Operand codes = weights;
  codes.formula.results = {weights.formula.code[cast_number].arguments[0]};
  FormulaWriter pruner;
  codes.formula = pruner.finish(pruner.splice(codes.formula, nullptr)[0]);
  // Codes that take arithmetic to reach are packed already.
  if (codes.formula.only_load() == nullptr) return;
  const Array bytes = plan.constant(kernel, codes, codes.type());
  const auto nibbles = weights.shape.back() % 8 == 0 ? as_nibbles(bytes) : std::nullopt;
  const int argument = add_constant(plan, kernel, nibbles ? nibbles->first : bytes);

  const Expr offset = flatten(axes_of(weights.shape), weights.shape);
  int number = -1;
  weights.formula =
      rewritten(weights.formula, [&](FormulaWriter& writer, const Instruction& step) -> std::optional<Scalar> {
        if (++number != cast_number) return {};
        if (!nibbles) return cast(writer.load(argument, codes.type(), {offset}), step.type);
        const Scalar shifted = writer.load(argument, u32, {offset / 8}) >> cast(writer.position(offset % 8 * 4), u32);
        return cast(cast(shifted & 15, i32) + nibbles->second, step.type);
      });
}

// The weights' elements, in the narrowest type that the contraction allows.
Array elements_of(const Plan& plan, const Kernel& kernel, const Operand& weights) {
  const Type multiply = kernel.node.as<Contraction>()->multiply;
  const Instruction* load = weights.formula.only_load();
  const Type stored = load != nullptr ? plan.buffer_of(kernel, load->source).type : weights.type();
  // A depthwise convolution has few weights, and would spend more on widening them than on reading them.
  if (stored == f32 && (multiply == f16 || multiply == bf16) && kernel.node.domain.back() != 1) {
    Array narrow = plan.constant(kernel, weights, multiply);
    if (!has_infinity(narrow)) return narrow;
  }
  return plan.constant(kernel, weights, stored);
}

}  // namespace

void pack_weights(Plan& plan, Kernel& kernel, bool along_depth) {
  Operand& weights = kernel.node.as<Contraction>()->weights;
  if (!plan.is_constant(kernel, weights)) return;
  if (const int cast_number = find_code_cast(weights); cast_number >= 0) {
    return pack_codes(plan, kernel, weights, cast_number);
  }

  const size_t rank = weights.shape.size(), moved = along_depth ? 0 : 2, row_axes = along_depth ? 1 : 2;
  const auto rotated = [&](const Shape& list, size_t by) {
    return joined(part_of(list, by, rank), part_of(list, 0, by));
  };
  const Shape shape = rotated(weights.shape, moved);
  const Array elements =
      elements_of(plan, kernel, {shape, substitute(weights.formula, rotated(axes_of(shape), rank - moved))});

  const Index index = rotated(axes_of(weights.shape), moved);
  const auto offset_over = [&](size_t first, size_t last) {
    return flatten(part_of(index, first, last), part_of(shape, first, last));
  };
  const int64_t length = product(part_of(shape, rank - row_axes, rank)).constant();
  const int argument = add_constant(plan, kernel, with_longer_rows(elements, length, padded_length(length)));
  const Expr offset = offset_over(0, rank - row_axes) * padded_length(length) + offset_over(rank - row_axes, rank);
  FormulaWriter writer;
  weights.formula = writer.finish(writer.load(argument, weights.type(), {offset}));
}

}  // namespace marquet::core::gpu
