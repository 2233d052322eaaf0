// Operators on quantized tensors. Products sum their codes exactly; the others work on the numbers the codes stand for.
#include "onnx/operators/operators.hpp"
#include "ops/bits.hpp"
#include "ops/functions.hpp"
#include "ops/indexing.hpp"
#include "ops/linear.hpp"
#include "ops/quantize.hpp"

namespace marquet::core::onnx {
namespace {

// Repeats each entry of a table along an axis, for a block of the tensor of this shape.
Tensor by_blocks(Tensor table, const Shape& shape, int axis, int64_t block) {
  require(block > 0, "the block size must be positive, but is {}", block);
  require_shape(table, replaced(shape, axis, ceil_div(shape[axis], block)), "a table with one entry for each block");
  return view(table, shape, [&](const Index& index) { return replaced(index, axis, index[axis] / block); });
}

// The scale and zero point of QuantizeLinear and DequantizeLinear, made to broadcast against input 0.
Quantization granular(const Call& call) {
  const Tensor x = call.input(0);
  const auto spread = [&](Tensor table) {
    if (x.sizes().equal(product(table.shape()), 1)) return reshape(table, {});
    const int axis = resolve_axis(call.integer("axis", x.rank() == 1 ? 0 : 1), x.rank());
    if (const int64_t block = call.integer("block_size", 0)) return by_blocks(table, x.shape(), axis, block);
    require_shape(table, {x.extent(axis)}, "a scale or zero point for each position of the axis");
    return along_axis(table, axis, x.rank());
  };
  return {spread(call.input(1)), call.has_input(2) ? std::optional(spread(call.input(2))) : std::nullopt};
}

Tensor quantize_linear(Call& call) {
  Quantization quantization = granular(call);
  const Type type = type_from(call, "output_dtype", call.has_input(2) ? call.input(2).type() : u8);
  require(!call.has_input(2) || call.input(2).type() == type, "the zero point must have the output's type, {}", type);
  const Type own = is_float(quantization.scale.type()) ? quantization.scale.type() : f32;
  quantization.scale = convert(quantization.scale, type_from(call, "precision", own));
  return quantize(call.input(0), quantization, type, {call.integer("saturate", 1) != 0});
}

Tensor dequantize_linear(Call& call) {
  const Type scale = call.input(1).type();
  return dequantize(call.input(0), granular(call), type_from(call, "output_dtype", scale == f8e8m0 ? f32 : scale));
}

void dynamic_quantize_linear(Call& call) {
  const Quantization quantization = fit_quantization(call.input(0));
  call.give(quantize(call.input(0), quantization, u8));
  call.give(quantization.scale);
  call.give(*quantization.zero_point);
}

// A scale for the whole tensor, and the zero point that follows it.
Quantization quantization_in(const Call& call, size_t scale) {
  return {widen(scalar_in(call, scale)),
          call.has_input(scale + 1) ? std::optional(scalar_in(call, scale + 1)) : std::nullopt};
}

// The numbers that an input stands for, given the two inputs after it.
Tensor numbers_in(const Call& call, size_t input) {
  return dequantize(call.input(input), quantization_in(call, input + 1), f32);
}

Tensor codes_for(const Call& call, Tensor numbers, size_t scale, Type type_without_zero_point) {
  const Quantization quantization = quantization_in(call, scale);
  return quantize(numbers, quantization,
                  quantization.zero_point ? quantization.zero_point->type() : type_without_zero_point);
}

Tensor qlinear_conv(Call& call) {
  const Tensor x = call.input(0), weights = call.input(3);
  const Tensor sums = integer_convolution(x, weights, call.optional_input(2), call.optional_input(5),
                                          convolution_window_from(call, x, weights), call.integer("group", 1));
  const Tensor step = scalar_in(call, 1) * along_axis(call.input(4), 1, x.rank());
  return requantize(add_bias(sums, call.optional_input(8), 1, i32), step, quantization_in(call, 6));
}

// A vector of scales or zero points for the left factor has one for each row.
Tensor by_rows(Tensor table) { return widen(table.rank() == 1 ? along_axis(table, 0, 2) : table); }

Tensor qlinear_matmul(Call& call) {
  const Tensor left = call.input(0), right = call.input(3), left_scale = by_rows(call.input(1));
  if (is_integer(left.type()) && is_integer(right.type()) && is_integer(call.input(7).type())) {
    return requantize(integer_matmul(left, right, call.input(2), call.input(5)), left_scale * widen(call.input(4)),
                      quantization_in(call, 6));
  }
  const Tensor sums = matmul(dequantize(left, {left_scale, by_rows(call.input(2))}, f32),
                             dequantize(right, {widen(call.input(4)), call.input(5)}, f32));
  return codes_for(call, sums, 6, left.type());
}

Tensor qgemm(Call& call) {
  Tensor sums =
      integer_matmul(transposed_if(call, "transA", call.input(0)), transposed_if(call, "transB", call.input(3)),
                     call.optional_input(2), call.optional_input(5));
  if (call.has_input(6)) sums = sums + broadcast_to(call.input(6), sums.shape());
  const Tensor step = scalar_in(call, 1) * call.real("alpha", 1) * call.input(4);
  return call.has_input(7) ? requantize(sums, step, quantization_in(call, 7)) : dequantize(sums, {step}, f32);
}

Tensor matmul_integer_to_float(Call& call) {
  const Tensor sums = integer_matmul(call.input(0), call.input(1), call.optional_input(4), call.optional_input(5));
  const Tensor numbers = dequantize(sums, {by_rows(call.input(2)) * widen(call.input(3))}, f32);
  return add_bias(numbers, call.optional_input(6), -1, call.input(2).type());
}

Tensor dynamic_quantize_matmul(Call& call) {
  const Quantization fitted = fit_quantization(call.input(0));
  const Tensor sums =
      integer_matmul(quantize(call.input(0), fitted, u8), call.input(1), fitted.zero_point, call.optional_input(3));
  return add_bias(dequantize(sums, {fitted.scale * call.input(2)}, f32), call.optional_input(4), -1, f32);
}

int narrow_width(const Call& call) {
  const int64_t bits = call.integer("bits", 4);
  require(bits >= 2 && bits <= 8, "bits must be from 2 to 8, but is {}", bits);
  return static_cast<int>(bits);
}

Tensor matmul_nbits(Call& call) {
  require(call.integer("weight_prepacked", 0) == 0 && !call.has_input(4),
          "prepacked weights and group indices are not supported; export the model without them");
  const int bits = narrow_width(call);
  const int64_t block = call.integer("block_size");
  require(block > 0, "the block size must be positive, but is {}", block);
  const Shape shape = checked_shape(call, {call.integer("N"), call.integer("K")});
  const Expr blocks = ceil_div(shape[1], block);
  const auto unpacked = [&](Tensor bytes, Expr stored, Expr count) {
    return regroup_bits(reshape(bytes, {shape[0], ceil_div(stored * bits, 8)}), 8, bits, count, u8);
  };
  const auto per_block = [&](Tensor table) { return by_blocks(reshape(table, {shape[0], blocks}), shape, 1, block); };
  Tensor zero_point = filled(call.builder, u8, {}, 1 << (bits - 1));
  if (const std::optional<Tensor> given = call.optional_input(3)) {
    zero_point = per_block(given->type() == u8 ? unpacked(*given, blocks, blocks) : *given);
  }
  const Tensor x = call.input(0), codes = unpacked(call.input(1), blocks * block, shape[1]);
  const Tensor weights = dequantize(codes, {per_block(call.input(2)), zero_point}, x.type());
  return add_bias(matmul(x, transpose(weights, {1, 0})), call.optional_input(5), -1, x.type());
}

// Gathers the codes and their parameters first, so that the whole table is never widened.
Tensor gather_block_quantized(Call& call) {
  Tensor codes = call.input(0);
  const Tensor scales = call.input(2), indices = call.input(1);
  std::optional<Tensor> zero_points = call.optional_input(3);
  require_rank(scales, codes.rank(), "the scales");
  const int blocked = resolve_axis(call.integer("quantize_axis", 1), codes.rank());
  const int gathered = resolve_axis(call.integer("gather_axis", 0), codes.rank());
  if (codes.type() == u8) {
    const int bits = narrow_width(call);
    codes = regroup_bits(codes, 8, bits, codes.extent(-1) * 8 / bits, u8);
    zero_points = zero_points ? regroup_bits(*zero_points, 8, bits, scales.extent(-1), u8)
                              : filled(call.builder, u8, scales.shape(), 1 << (bits - 1));
  }
  const auto rows_of = [&](Tensor table) {
    const Tensor whole = broadcast_to(table, replaced(codes.shape(), blocked, table.extent(blocked)));
    return gather(by_blocks(whole, codes.shape(), blocked, call.integer("block_size", 128)), indices, gathered);
  };
  if (zero_points) zero_points = rows_of(*zero_points);
  return dequantize(gather(codes, indices, gathered), {rows_of(scales), zero_points}, scales.type());
}

// Runs a standard operator, with this node's attributes, on other inputs.
Tensor as_operator(const Call& call, const char* name, const std::vector<Tensor>& inputs) {
  Node node = call.node;
  node.opset = call.integer("opset", 13);
  Call inner{node, call.builder, {inputs.begin(), inputs.end()}};
  operator_table().at(name).lower(inner);
  return std::get<Tensor>(inner.outputs.at(0));
}

void add_on_numbers(OperatorTable& table, const char* name, size_t arity) {
  table[fmt::format("com.microsoft.QLinear{}", name)].lower = [name, arity](Call& call) {
    std::vector<Tensor> inputs;
    while (inputs.size() < arity) inputs.push_back(numbers_in(call, 3 * inputs.size()));
    const bool channels_last = call.integer("channels_last", 0) != 0;
    if (channels_last) inputs[0] = move_axis(inputs[0], -1, 1);
    const Tensor result = as_operator(call, name, inputs);
    call.give(codes_for(call, channels_last ? move_axis(result, 1, -1) : result, 3 * arity, call.input(0).type()));
  };
}

Tensor qlinear_concat(Call& call) {
  std::vector<Tensor> parts;
  for (size_t input = 2; input < call.inputs.size(); input += 3) {
    parts.push_back(codes_for(call, numbers_in(call, input), 0, call.input(input).type()));
  }
  return concat(parts, call.integer("axis"));
}

}  // namespace

void add_quantized_operators(OperatorTable& table) {
  for (const std::string domain : {"", "com.microsoft."}) {
    add(table, (domain + "QuantizeLinear").c_str(), quantize_linear);
    add(table, (domain + "DequantizeLinear").c_str(), dequantize_linear);
  }
  add(table, "DynamicQuantizeLinear", dynamic_quantize_linear);
  add(table, "QLinearConv", qlinear_conv);
  add(table, "QLinearMatMul", qlinear_matmul);
  add(table, "ConvInteger", [](Call& call) {
    const Tensor x = call.input(0), weights = call.input(1);
    return integer_convolution(x, weights, call.optional_input(2), call.optional_input(3),
                               convolution_window_from(call, x, weights), call.integer("group", 1));
  });
  add(table, "MatMulInteger", [](Call& call) {
    return integer_matmul(call.input(0), call.input(1), call.optional_input(2), call.optional_input(3));
  });

  add(table, "com.microsoft.QGemm", qgemm);
  add(table, "com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float);
  add(table, "com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul);
  add(table, "com.microsoft.MatMulNBits", matmul_nbits);
  add(table, "com.microsoft.GatherBlockQuantized", gather_block_quantized);
  add(table, "com.microsoft.QLinearConcat", qlinear_concat);
  add(table, "com.microsoft.QLinearWhere", [](Call& call) {
    return codes_for(call, select(call.input(0), numbers_in(call, 1), numbers_in(call, 4)), 7, call.input(1).type());
  });
  for (const char* name : {"Add", "Mul"}) add_on_numbers(table, name, 2);
  for (const char* name : {"AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax"}) {
    add_on_numbers(table, name, 1);
  }
}

}  // namespace marquet::core::onnx
