// Chooses how a contraction runs.

#include "backends/cpu/products/schedules.hpp"
#include "backends/cpu/products/tiling.hpp"
#include "ir/loops.hpp"
#include "ir/scalar.hpp"

namespace marquet::core::cpu {
namespace {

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

// With few outputs, several neighbouring points share a vector: their windows become one that is a little wider.
Node with_points_as_columns(Node node, const Loading& loading) {
  Contraction& contraction = *node.as<Contraction>();
  if (contraction.spatial_rank() == 0 || contraction.dilations.back() != 1 || !loading.is_constant(contraction.weights))
    return node;
  const size_t last = node.domain.size() - 1;
  Shape& shape = contraction.weights.shape;
  const int64_t outputs = shape[1].constant(), taps = shape[last - 1].constant(), stride = contraction.strides.back();
  const Expr length = node.domain[last - 1];
  const int64_t points = loading.example.machine.kernels.lanes / outputs, wide_taps = taps + (points - 1) * stride;
  if (points < 2 || points * taps < 2 * wide_taps || loading.example(length) < 4 * points) return node;

  contraction.strides.back() *= points;
  shape[1] = node.domain[last] = points * outputs;
  shape[last - 1] = wide_taps;
  node.domain[last - 1] = ceil_div(length, points);
  Index weight = axes_of(shape), output = axes_of(node.domain);
  weight[last - 1] = weight[last - 1] - weight[1] / outputs * stride;
  weight[1] = weight[1] % outputs;
  output[last - 1] = output[last - 1] * points + output[last] / outputs;
  output[last] = output[last] % outputs;

  FormulaWriter weights, epilogue;
  const Guards is_tap{{weight[last - 1], taps}};
  const Scalar value = weights.splice(contraction.weights.formula, &weight, is_tap)[0];
  contraction.weights.formula = weights.finish(select(weights.inside(is_tap), value, 0.0));
  epilogue.splice(node.epilogue, &output, {{output[last - 1], length}});
  node.epilogue = epilogue.finish();
  return node;
}

Step byte_step(const Node& node, bool fills_tiles, const Loading& loading) {
  const Machine& machine = loading.example.machine;
  const Contraction& contraction = *node.as<Contraction>();
  const Type wanted = machine.byte_dot_is_signed ? i8 : u8;
  const bool flips_sign = contraction.input.type() != wanted;
  if (!machine.has_byte_dot || contraction.weights.type() != i8 ||
      (flips_sign && !loading.is_constant(contraction.weights))) {
    return direct_step(node, {Multiplier::i16_pairs, i16, i16}, loading);
  }
  return direct_step(node, {fills_tiles ? Multiplier::byte_tiles : Multiplier::byte_quads, wanted, i8}, loading);
}

}  // namespace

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

std::optional<Node> as_depthwise(const Node& node, const Loading& loading) {
  const Shape& weights = node.as<Contraction>()->weights.shape;
  const Expr each_group = product(part_of(weights, 1, weights.size()));
  const bool is_exact = size_of(node.as<Contraction>()->input.type()) > 1 || always_at_most(each_group, 256);
  if (weights.back() != 1 || !each_group.is_constant() || !is_exact || loading.example(weights[0]) == 1 ||
      !always_at_most(weights[1], 7))
    return {};
  return with_groups_as_columns(node);
}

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
  if (const std::optional<Node> depthwise = as_depthwise(node, loading))
    return direct_step(*depthwise, {Multiplier::per_lane}, loading);
  const bool fills_tiles = machine.has_amx && depth >= 24;
  if (has_bytes) return byte_step(node, fills_tiles, loading);

  const bool may_use_bf16 = contraction.multiply == bf16 && machine.has_bf16_dot && weights.back() >= 8;
  const int64_t side = may_use_bf16 ? 0 : winograd_side(node, loading);
  if (side > 0) return winograd_step(node, side, loading);
  const Factors narrow{fills_tiles ? Multiplier::bf16_tiles : Multiplier::bf16_pairs, bf16, bf16};
  return direct_step(with_points_as_columns(node, loading), may_use_bf16 ? narrow : Factors{}, loading);
}

}  // namespace marquet::core::cpu
