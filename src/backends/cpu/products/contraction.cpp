// Chooses how a contraction runs.

#include "backends/cpu/products/schedules.hpp"
#include "backends/cpu/products/tiling.hpp"
#include "ir/loops.hpp"
#include "ir/scalar.hpp"

namespace marquet::core::cpu {
namespace {

// Makes a column of every output of every group. Small integers are exact as floats.
Node with_groups_as_columns(Node node) {
  Contraction& contraction = *node.as<Contraction>();
  const Expr outputs = node.domain.back(), columns = node.domain[0] * outputs;
  const auto move = [&](Shape& shape, Formula& formula, size_t axis, Expr each) {
    shape[0] = 1;
    shape[axis] = columns;
    Index point = axes_of(shape);
    point[0] = point[axis] / outputs;
    point[axis] = point[axis] % each;
    FormulaWriter writer;
    std::vector<Scalar> results = writer.splice(formula, &point, {}, [&](const Instruction& step) {
      return step.op == Op::result ? std::optional(cast(writer.result(0, f32), step.type)) : std::nullopt;
    });
    for (Scalar& result : results) result = cast(result, f32);
    formula = writer.finish(results);
  };
  move(contraction.input.shape, contraction.input.formula, node.domain.size() - 1, contraction.input.shape.back());
  move(contraction.weights.shape, contraction.weights.formula, 1, outputs);
  move(node.domain, node.epilogue, node.domain.size() - 1, outputs);
  return node;
}

// Large weights should reach each thread only in part, so there should be the same number of panels for each.
int64_t panel_vectors_for(const Node& node, const Loading& loading, int64_t best) {
  const Kernels& kernels = loading.example.machine.kernels;
  const Integers weights = loading.example(node.as<Contraction>()->weights.shape);
  if (element_count(weights) < (1 << 17)) return best;
  const auto cost = [&](int64_t vectors) {
    const int64_t panels = weights[0] * divide_up(weights[1], vectors * kernels.lanes);
    return divide_up(panels, loading.example.threads) * (vectors * 4 + 1);
  };
  for (int64_t vectors = best - 1; vectors >= 2; --vectors) best = cost(vectors) < cost(best) ? vectors : best;
  return best;
}

Factors byte_factors(const Node& node, bool fills_tiles, const Loading& loading) {
  const Machine& machine = loading.example.machine;
  const Contraction& contraction = *node.as<Contraction>();
  const Type wanted = machine.byte_dot_is_signed ? i8 : u8;
  const bool flips_sign = contraction.input.type() != wanted;
  if (!machine.has_byte_dot || contraction.weights.type() != i8 ||
      (flips_sign && !loading.is_constant(contraction.weights))) {
    return {Multiplier::i16_pairs, i16, i16};
  }
  return {fills_tiles ? Multiplier::byte_tiles : Multiplier::byte_quads, wanted, i8};
}

}  // namespace

// Balancing a row has a cost for each of its steps, more if it lies in short stretches, and one for each column.
Multiplier float_multiplier(const Node& node, const Loading& loading) {
  const Machine& machine = loading.example.machine;
  const Operand& weights = node.as<Contraction>()->weights;
  const Integers shape = loading.example(weights.shape);
  const int64_t depth = element_count(std::span(shape).subspan(2));
  // The copies of deep windows, which overlap, would crowd the weights out of the cache.
  const bool pays = shape[1] >= 48 && shape.back() >= 16 && depth >= 56 &&
                    (depth == shape.back() || depth * 512 <= machine.level2_bytes);
  return pays && machine.has_spare_adders && machine.kernels.paired_product != nullptr && loading.is_constant(weights)
             ? Multiplier::f32_pairs
             : Multiplier::f32;
}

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
  const int64_t lanes = loading.example.machine.kernels.lanes, members = weights.back().constant();
  const bool are_narrow = members == 1
                              ? always_at_most(weights[1], 7)
                              : weights[1] == members && members < lanes && lanes % std::max<int64_t>(members, 1) == 0;
  if (!are_narrow || !each_group.is_constant() || !is_exact || loading.example(weights[0]) == 1) return {};
  return with_groups_as_columns(node);
}

Factors depthwise_factors(const Node& depthwise) {
  return {depthwise.as<Contraction>()->weights.shape.back() == 1 ? Multiplier::per_lane : Multiplier::per_group};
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
  if (type != f32 && !has_bytes && contraction.spatial_rank() == 0 && !is_dot_product) return wide_product_step(node);
  if ((type != f32 && !has_bytes) || is_dot_product || std::ssize(node.domain) > most_box_axes) {
    Node reduction = contraction_as_reduce(node);
    simplify_loops(reduction, loading.example.symbols);
    return reduce_step(reduction, loading);
  }
  if (const std::optional<Node> depthwise = as_depthwise(node, loading))
    return direct_step(*depthwise, depthwise_factors(*depthwise), loading);
  const bool fills_tiles = machine.has_amx && depth >= 24;
  // Weights that are computed are dequantized, and may be kept smaller than bf16.
  const bool may_use_bf16 = contraction.multiply == bf16 && machine.has_bf16_dot && weights.back() >= 8 &&
                            contraction.weights.formula.arithmetic() == 0;
  Factors factors = has_bytes      ? byte_factors(node, fills_tiles, loading)
                    : may_use_bf16 ? Factors{fills_tiles ? Multiplier::bf16_tiles : Multiplier::bf16_pairs, bf16, bf16}
                                   : Factors{};
  factors.panel_vectors = panel_vectors_for(node, loading, machine.kernels.panel_vectors);
  const int64_t side = factors.input == f32 ? winograd_side(node, loading) : 0;
  if (side > 0) return winograd_step(node, side, factors, loading);
  if (factors.input == f32 && has_sparse_window(node, loading)) return sparse_window_step(node, factors, loading);
  if (factors.input == f32 && float_multiplier(node, loading) == Multiplier::f32_pairs) {
    factors.multiplier = Multiplier::f32_pairs;
    factors.panel_vectors = panel_vectors_for(node, loading, 3);
  }
  return direct_step(node, factors, loading);
}

}  // namespace marquet::core::cpu
