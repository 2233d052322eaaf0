// Chooses how a contraction runs.

#include "backends/cpu/products/schedules.hpp"
#include "backends/cpu/products/tiling.hpp"
#include "ir/loops.hpp"
#include "ir/scalar.hpp"

namespace marquet::core::cpu {
namespace {

// A window of one point reads a view of the input, which then has the shape of the output.
Node without_idle_strides(Node node) {
  Contraction& contraction = *node.as<Contraction>();
  const int rank = contraction.spatial_rank();
  if (product(part_of(contraction.weights.shape, 2, 2 + rank)) != 1) return node;
  Operand& input = contraction.input;
  std::copy_n(node.domain.begin() + 2, rank, input.shape.begin() + 2);
  Index point = axes_of(input.shape);
  for (int n = 0; n < rank; ++n) point[2 + n] = point[2 + n] * std::exchange(contraction.strides[n], 1);
  input.formula = substitute(input.formula, point);
  return node;
}

// Makes a column of every output of every group, where groups have one channel. Small integers are exact as floats.
Node with_groups_as_columns(Node node) {
  Contraction& contraction = *node.as<Contraction>();
  const Expr outputs = node.domain.back(), columns = node.domain[0] * outputs;
  const auto move = [&](Shape& shape, Formula& formula, size_t axis, bool counts_outputs) {
    shape[0] = 1;
    shape[axis] = columns;
    Index point = axes_of(shape);
    point[0] = point[axis] / outputs;
    point[axis] = counts_outputs ? point[axis] % outputs : 0;
    FormulaWriter writer;
    std::vector<Scalar> results = writer.splice(formula, &point, {}, [&](const Instruction& step) {
      return step.op == Op::result ? std::optional(cast(writer.result(0, f32), step.type)) : std::nullopt;
    });
    for (Scalar& result : results) result = cast(result, f32);
    formula = writer.finish(results);
  };
  move(contraction.input.shape, contraction.input.formula, node.domain.size() - 1, false);
  move(contraction.weights.shape, contraction.weights.formula, 1, true);
  move(node.domain, node.epilogue, node.domain.size() - 1, true);
  return node;
}

Step byte_step(const Node& node, bool fills_tiles, const Loading& loading) {
  const Machine& machine = loading.example.machine;
  const Contraction& contraction = *node.as<Contraction>();
  const Type wanted = machine.byte_dot_is_signed ? i8 : u8;
  const bool flips_sign = contraction.input.type() != wanted;
  if (!machine.has_byte_dot || contraction.weights.type() != i8 ||
      (flips_sign && !loading.is_constant(contraction.weights))) {
    return direct_step(node, {Multiplier::i16_pairs, i16, i16}, false, loading);
  }
  return direct_step(node, {fills_tiles ? Multiplier::byte_tiles : Multiplier::byte_quads, wanted, i8}, flips_sign,
                     loading);
}

}  // namespace

Step contraction_step(const Node& original, const Loading& loading) {
  const Machine& machine = loading.example.machine;
  const Node node = without_idle_strides(original);
  const Contraction& contraction = *node.as<Contraction>();
  const Type type = contraction.input.type();
  const bool has_bytes = size_of(type) == 1;
  const Integers weights = loading.example(contraction.weights.shape);
  const int64_t depth = element_count(std::span(weights).subspan(2));

  const bool is_dot_product = contraction.spatial_rank() == 0 && node.domain.back() == 1;
  if ((type != f32 && !has_bytes) || is_dot_product || std::ssize(node.domain) > most_box_axes) {
    Node reduction = contraction_as_reduce(node);
    simplify_loops(reduction, loading.example.symbols);
    return reduce_step(reduction, loading);
  }
  const bool has_fixed_window = product(part_of(contraction.weights.shape, 1, weights.size())).is_constant();
  if (contraction.input.shape.back() == 1 && has_fixed_window && weights[0] > 1 && weights[1] < 8 &&
      (!has_bytes || depth <= 256)) {
    return direct_step(with_groups_as_columns(node), {Multiplier::per_lane}, false, loading);
  }
  const bool fills_tiles = machine.has_amx && depth >= 24;
  if (has_bytes) return byte_step(node, fills_tiles, loading);

  const bool may_use_bf16 = contraction.multiply == bf16 && machine.has_bf16_dot && weights.back() >= 8;
  const int64_t side = may_use_bf16 ? 0 : winograd_side(node, loading);
  if (side > 0) return winograd_step(node, side, loading);
  const Factors narrow{fills_tiles ? Multiplier::bf16_tiles : Multiplier::bf16_pairs, bf16, bf16};
  return direct_step(node, may_use_bf16 ? narrow : Factors{}, false, loading);
}

}  // namespace marquet::core::cpu
