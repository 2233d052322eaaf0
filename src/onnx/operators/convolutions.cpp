// Convolutions and pools: the operators that slide a window.
#include "onnx/operators/operators.hpp"
#include "ops/functions.hpp"
#include "ops/linear.hpp"
#include "ops/pooling.hpp"
#include "ops/reductions.hpp"

namespace marquet::core::onnx {
namespace {

Tensor conv(Call& call) {
  const Tensor x = call.input(0), weights = call.input(1);
  require_float(x);
  const Tensor sums = convolution(x, weights, convolution_window_from(call, x, weights), call.integer("group", 1));
  return add_bias(sums, call.optional_input(2), 1, x.type());
}

Tensor fused_conv(Call& call) {
  const Tensor sums = call.has_input(3) ? conv(call) + call.input(3) : conv(call);
  if (!call.has("activation")) return sums;
  std::vector<double> alphas = call.reals("activation_params", std::vector<double>{});
  if (call.text("activation") == "Clip" && alphas.size() == 2) {
    return map(sums, [&](Scalar sum) { return clamp(sum, alphas[0], alphas[1]); });
  }
  std::vector<double> betas(alphas.begin() + (alphas.empty() ? 0 : 1), alphas.end());
  return map(sums, activation_named(call.text("activation"), alphas, betas));
}

Tensor conv_transpose(Call& call) {
  const Tensor x = call.input(0), weights = call.input(1);
  require_float(x);
  Window window = convolution_window_from(call, x, weights);
  const int rank = x.rank() - 2;
  const Integers extra = call.integers("output_padding", Integers(rank));
  const Integers wanted = call.integers("output_shape", Integers{});
  require(std::ssize(extra) == rank && (wanted.empty() || std::ssize(wanted) >= rank),
          "output_padding {} and output_shape {} must have {} entries", extra, wanted, rank);
  const std::string mode = call.text("auto_pad", "NOTSET");
  for (int axis = 0; axis < rank; ++axis) {
    if (!wanted.empty() || mode.starts_with("SAME")) {
      const Expr spread = x.extent(axis + 2) * window.strides[axis];
      const Expr extent = wanted.empty() ? spread : wanted[wanted.size() - rank + axis];
      const Expr total = spread - window.strides[axis] + window.span(axis) + extra[axis] - extent;
      window.before[axis] = x.sizes().less(total, 0) ? 0 : (total + (mode == "SAME_UPPER" ? 0 : 1)) / 2;
      window.after[axis] = total - window.before[axis];
    }
    window.after[axis] = window.after[axis] - extra[axis];
  }
  return add_bias(transposed_convolution(x, weights, window, call.integer("group", 1)), call.optional_input(2), 1,
                  x.type());
}

Tensor deform_conv(Call& call) {
  const Tensor x = call.input(0), weights = call.input(1);
  const Tensor sums = deformable_convolution(x, weights, call.input(2), call.optional_input(4),
                                             convolution_window_from(call, x, weights), call.integer("group", 1),
                                             call.integer("offset_group", 1));
  return add_bias(sums, call.optional_input(3), 1, x.type());
}

void causal_conv_with_state(Call& call) {
  const Tensor x = call.input(0), weights = call.input(1);
  require_float(x);
  require_rank(x, 3, "the input");
  const Window window = completed(with_kernel_of({.dilations = {call.integer("dilation", 1)}}, weights), x);
  const int64_t history = window.span(0) - 1;
  if (call.has_input(3)) require_shape(call.input(3), replaced(x.shape(), 2, history), "the past state");
  const Tensor whole = call.has_input(3) ? concat({call.input(3), x}, 2) : pad(x, {0, 0, history}, {0, 0, 0});
  const auto convolved = [&] {
    const Tensor sums = convolution(whole, weights, window, x.sizes().fix(x.extent(1)));
    const Tensor biased = add_bias(sums, call.optional_input(2), 1, sums.type());
    const bool activates = call.choice("activation", {"none", "silu", "swish"}, "none") != 0;
    return map(
        biased, [&](Scalar sum) { return activates ? swish(sum) : sum; }, x.type());
  };
  call.give(is_empty(x) ? x : convolved());
  call.give(slice(whole, 2, x.extent(2), history));
}

Window pool_window(const Call& call) { return window_from(call, call.input(0), {call.integers("kernel_shape")}); }

void max_pool_node(Call& call) {
  call.give(max_pool(call.input(0), pool_window(call)));
  if (!call.wants_output(1)) return;
  call.give(max_pool_positions(call.input(0), pool_window(call), call.integer("storage_order", 0) != 0));
}

Tensor global_pool(Tensor x, Reduction reduction) {
  require_rank_at_least(x, 2, "the input");
  return reduce(x, reduction, axis_range(2, x.rank()), true);
}

Tensor global_norm_pool(Call& call) {
  return p_norm(call.input(0), call.real("p", 2), [](Tensor powers) { return global_pool(powers, Reduction::sum); });
}

Tensor max_unpool_node(Call& call) {
  const Tensor x = call.input(0);
  const Window window = pool_window(call);
  Shape shape = x.shape();
  for (int axis = 0; axis + 2 < x.rank(); ++axis) {
    shape[axis + 2] =
        (shape[axis + 2] - 1) * window.strides[axis] + window.span(axis) - window.before[axis] - window.after[axis];
  }
  if (call.has_input(2)) shape = sizes_in(call, 2);
  return max_unpool(x, call.input(1), checked_shape(call, shape));
}

Tensor col2im(Call& call) {
  const Window window{integers_in(call, 2), call.integers("strides", Integers{}),
                      call.integers("dilations", Integers{})};
  return columns_to_image(call.input(0), checked_shape(call, sizes_in(call, 1)), with_pads(call, window));
}

}  // namespace

void add_convolution_operators(OperatorTable& table) {
  add(table, "Conv", conv);
  add(table, "ConvTranspose", conv_transpose);
  add(table, "DeformConv", deform_conv);
  add(table, "CausalConvWithState", causal_conv_with_state);
  add(table, "com.microsoft.FusedConv", fused_conv);
  add(table, "MaxPool", max_pool_node);
  add(table, "AveragePool", [](Call& call) {
    return average_pool(call.input(0), pool_window(call), call.integer("count_include_pad", 0) != 0);
  });
  add(table, "LpPool", [](Call& call) { return norm_pool(call.input(0), pool_window(call), call.real("p", 2)); });
  add(table, "GlobalAveragePool", [](Call& call) { return global_pool(call.input(0), Reduction::mean); });
  add(table, "GlobalMaxPool", [](Call& call) { return global_pool(call.input(0), Reduction::maximum); });
  add(table, "GlobalLpPool", global_norm_pool);
  add(table, "MaxUnpool", max_unpool_node);
  add(table, "Col2Im", col2im);
}

}  // namespace marquet::core::onnx
