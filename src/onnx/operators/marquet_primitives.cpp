// The primitives of clDNN and Arm NN whose rules differ from those of the nearest ONNX operator.
#include <algorithm>

#include "onnx/operators/marquet.hpp"
#include "ops/convert.hpp"
#include "ops/elementwise.hpp"
#include "ops/functions.hpp"
#include "ops/linear.hpp"
#include "ops/views.hpp"

namespace marquet::core::onnx {
namespace {

// One amount for each axis of x. A missing list is all zeros.
Integers amounts_of(const Call& call, std::string_view name, Tensor x) {
  const Integers amounts = call.integers(name, Integers(x.rank()));
  require(amounts.size() == x.rank() && std::ranges::none_of(amounts, [](int64_t amount) { return amount < 0; }),
          "`{}` needs an amount of 0 or more for each axis of {}, but is {}", name, x.shape(), amounts);
  return amounts;
}

void require_broadcast(Tensor part, Tensor x, std::string_view name) {
  Sizes& sizes = x.sizes();
  require(sizes.equal(broadcast_shapes(sizes, x.shape(), part.shape()), x.shape()),
          "each axis of the {} must be 1 or match the input {}, but it is {}", name, x.shape(), part.shape());
}

void crop(Call& call) {
  Tensor x = call.input(0);
  const Shape whole = x.shape();
  const bool has_size = call.has("size");
  const Integers offsets = amounts_of(call, has_size || call.has("offsets") ? "offsets" : "before", x);
  const Integers limits = amounts_of(call, has_size ? "size" : "after", x);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Expr size = has_size ? limits[axis] : whole[axis] - offsets[axis] - limits[axis];
    require(x.sizes().less(0, size) && !x.sizes().less(whole[axis] - offsets[axis], size),
            "a box of size {} at offset {} must hold an element and lie inside axis {} of {}", size, offsets[axis],
            axis, whole);
    x = slice(x, axis, offsets[axis], size);
  }
  call.give(x);
}

void border(Call& call) {
  const Tensor x = call.input(0);
  const auto mode = static_cast<Border>(call.choice("mode", {"constant", "edge", "mirror", "mirror_101"}, "constant"));
  const Integers before = amounts_of(call, "before", x);
  const Integers after = amounts_of(call, "after", x);
  for (int axis = 0; axis < x.rank() && (mode == Border::mirror || mode == Border::mirror_101); ++axis) {
    const Expr limit = mode == Border::mirror ? x.extent(axis) : max(x.extent(axis) - 1, 0);
    const int64_t widest = std::max(before[axis], after[axis]);
    require(!x.sizes().less(limit, widest),
            "the border exceeds the limit on axis {}: it is {} wide, but {} can mirror {}", axis, widest, x.shape(),
            limit);
  }
  auto fill = call.optional_input(1);
  if (fill && x.type() == boolean) fill = convert(*fill, boolean);
  if (fill) require(fill->type() == x.type(), "the value must fit {}, but is {}", x.type(), fill->type());
  call.give(pad(x, to_shape(before), to_shape(after), mode, fill));
}

template <Tensor (*Move)(Tensor, const Integers&, BlockOrder)>
void move_blocks(Call& call) {
  const Tensor x = call.input(0);
  require(x.rank() >= 3, "the input must be [batch, features, spatial...], but is {}", x.shape());
  const auto order = static_cast<BlockOrder>(call.choice("mode", {"blocks_first", "depth_first"}, "blocks_first"));
  call.give(Move(x, Integers(x.rank() - 2, positive_from(call, "block_size")), order));
}

void scale(Call& call) {
  std::vector<Tensor> inputs{call.input(0), call.input(1)};
  if (call.has_input(2)) inputs.push_back(call.input(2));
  const Tensor x = inputs[0];
  require_broadcast(inputs[1], x, "scale");
  require_broadcast(inputs.back(), x, "bias");
  const Type type = dtype_from(call, is_float(x.type()) || !is_float(inputs[1].type()) ? x.type() : inputs[1].type());
  const auto any = [&](const auto& test) { return std::ranges::any_of(inputs, test, &Tensor::type); };
  const Type real = any([](Type given) { return given == f64; }) ? f64 : f32;
  const Type whole = any([](Type given) { return size_of(given) == 8 || given == u32; }) ? i64 : i32;
  const Type work = any(is_float) ? real : whole;
  const auto element = [&](std::span<const Scalar> elements) {
    Scalar result = cast(elements[0], work) * cast(elements[1], work);
    if (elements.size() == 3) result = result + cast(elements[2], work);
    // By way of a float, a narrow integer saturates.
    return encode(size_of(type) < 4 && !is_float(work) ? cast(result, f32) : result, type);
  };
  call.give(map(inputs, element, type));
}

void choose(Call& call) {
  const Tensor mask = call.input(0), then = call.input(1), otherwise = call.input(2);
  const bool broadcasts = call.choice("broadcast", {"numpy", "none"}, "numpy") == 0;
  Sizes& sizes = mask.sizes();
  require(broadcasts || (sizes.equal(mask.shape(), then.shape()) && sizes.equal(mask.shape(), otherwise.shape())),
          "without broadcasting the shapes must be equal, but are {}, {} and {}", mask.shape(), then.shape(),
          otherwise.shape());
  require_same_type(then, otherwise);
  call.give(select(mask, then, otherwise));
}

void reorder(Call& call) {
  Tensor x = call.input(0);
  const Type type = dtype_from(call, x.type());
  if (auto mean = call.optional_input(1)) {
    constexpr std::array uses{Op::subtract, Op::multiply, Op::divide};
    if (mean->rank() == 1 && x.rank() > 1) mean = along_axis(*mean, 1, x.rank());
    require_broadcast(*mean, x, "mean");
    const Op use = uses[call.choice("mean_mode", {"subtract", "multiply", "divide"}, "subtract")];
    x = apply(use, convert(x, f32), convert(*mean, f32));
  }
  x = convert(x, type);
  const Arrangement arrangement{parse_format(call.text("format", "plain")), call.integers("pad_before", Integers{}),
                                call.integers("pad_after", Integers{}), call.integer("forced", 0) == 0};
  Layout::of(x.shape(), arrangement);
  call.give(call.has("format") || call.has("pad_before") || call.has("pad_after") ? call.builder.arrange(x, arrangement)
                                                                                  : x);
}

// FakeQuantize. The steps are kept apart and in this order, since merging constants moves values that lie near a tie.
void fake_quantize(Call& call) {
  const int64_t levels = call.integer("levels");
  require(levels >= 2, "there must be at least 2 levels, but there are {}", levels);
  const Type type = dtype_from(call, is_float(call.input(0).type()) ? call.input(0).type() : f32);
  std::vector<Tensor> inputs;
  for (int number = 0; number < 5; ++number) {
    inputs.push_back(convert(call.input(number), f32));
    require_broadcast(inputs.back(), inputs.front(), "bounds");
  }
  const auto element = [&](std::span<const Scalar> elements) {
    const Scalar x = elements[0], in_low = elements[1], in_high = elements[2];
    const Scalar out_low = elements[3], out_high = elements[4];
    const auto steps = static_cast<double>(levels - 1);
    const Scalar level = round_away_from_zero((x - in_low) / (in_high - in_low) * steps);
    const Scalar inside = level * ((out_high - out_low) / steps) + out_low;
    const Scalar result =
        select(x <= minimum(in_low, in_high), out_low, select(x > maximum(in_low, in_high), out_high, inside));
    return encode(is_float(type) ? result : round_away_from_zero(result), type);
  };
  call.give(map(inputs, element, type));
}

// Sums of 8-bit integers stay in i32, unless the bias is a float.
Tensor with_bias(Tensor sums, Tensor x, std::optional<Tensor> bias) {
  if (!is_byte(x.type())) return add_bias(sums, bias, 1, x.type());
  if (!bias) return sums;
  const Type type = is_float(bias->type()) ? f32 : i32;
  return add_bias(convert(sums, type), convert(*bias, type), 1, type);
}

void convolve(Call& call) {
  const Tensor x = call.input(0), weights = call.input(1);
  const Tensor sums = convolution(x, weights, convolution_window_from(call, x, weights), call.integer("group", 1));
  call.give(with_bias(sums, x, call.optional_input(2)));
}

void fully_connected(Call& call) {
  const Tensor x = call.input(0), weights = call.input(1);
  require(x.rank() >= 2 && weights.rank() >= 2, "it needs [batch, ...] and weights [outputs, ...], but has {} and {}",
          x.shape(), weights.shape());
  if (!is_byte(x.type()) || !is_byte(weights.type())) require_same_type(x, weights);
  const Tensor sums = matmul(merge_axes(x, 1, x.rank()), transpose(merge_axes(weights, 1, weights.rank()), {1, 0}));
  call.give(with_bias(sums, x, call.optional_input(2)));
}

}  // namespace

void add_marquet_primitives(OperatorTable& table) {
  table["marquet.Crop"] = {crop};
  table["marquet.Border"] = {border};
  table["marquet.DepthToSpace"] = {move_blocks<depth_to_space>};
  table["marquet.SpaceToDepth"] = {move_blocks<space_to_depth>};
  table["marquet.Scale"] = {scale};
  table["marquet.Select"] = {choose};
  table["marquet.Reorder"] = {reorder};
  table["marquet.Quantize"] = {fake_quantize};
  table["marquet.Conv"] = {convolve};
  table["marquet.FullyConnected"] = {fully_connected};
}

}  // namespace marquet::core::onnx
