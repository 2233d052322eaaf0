#include <algorithm>
#include <cctype>
#include <cmath>

#include "onnx/operators/operators.hpp"
#include "onnx/type_codes.hpp"
#include "ops/functions.hpp"

namespace marquet::core::onnx {
namespace {

// A function of floats with up to two parameters, given with their defaults.
struct Activation {
  const char* name;
  Scalar (*function)(Scalar x, double alpha, double beta);
  std::optional<double> alpha = {}, beta = {};
  const char* beta_name = "beta";
};

template <Scalar (*function)(Scalar)>
Scalar plain(Scalar x, double /*alpha*/, double /*beta*/) {
  return function(x);
}

template <Op op>
Scalar primitive(Scalar x) {
  return apply(op, x);
}

Scalar scaled_tanh(Scalar x, double alpha, double beta) { return apply(Op::tanh, x * beta) * alpha; }

constexpr std::array activations{
    Activation{"Acos", plain<acos>},
    Activation{"Acosh", plain<acosh>},
    Activation{"Affine", [](Scalar x, double alpha, double beta) { return x * alpha + beta; }, 1, 0},
    Activation{"Asin", plain<asin>},
    Activation{"Asinh", plain<asinh>},
    Activation{"Atan", plain<atan>},
    Activation{"Atanh", plain<atanh>},
    Activation{"Ceil", plain<primitive<Op::ceil>>},
    Activation{"Celu",
               [](Scalar x, double alpha, double) { return select(x < 0, apply(Op::expm1, x / alpha) * alpha, x); }, 1},
    Activation{"Cos", plain<primitive<Op::cos>>},
    Activation{"Cosh", plain<cosh>},
    Activation{"Elu", [](Scalar x, double alpha, double) { return elu(x, alpha); }, 1},
    Activation{"Exp", plain<primitive<Op::exp>>},
    Activation{"Expm1", plain<primitive<Op::expm1>>},
    Activation{"Floor", plain<primitive<Op::floor>>},
    Activation{"HardSigmoid", hard_sigmoid, 0.2, 0.5},
    Activation{"HardSwish", plain<hard_swish>},
    Activation{"LeakyRelu", [](Scalar x, double alpha, double) { return leaky_relu(x, alpha); }, 0.01},
    Activation{"Log", plain<primitive<Op::log>>},
    Activation{"Log1p", plain<primitive<Op::log1p>>},
    Activation{"Mish", plain<mish>},
    Activation{"Reciprocal", [](Scalar x, double, double) { return 1 / x; }},
    Activation{"Relu", plain<relu>},
    Activation{"Round", plain<primitive<Op::round>>},
    Activation{"ScaledTanh", scaled_tanh, 1, 1},
    Activation{"Selu", [](Scalar x, double alpha, double gamma) { return elu(x, alpha) * gamma; }, 1.6732632423543772,
               1.0507009873554805, "gamma"},
    Activation{"Sigmoid", plain<primitive<Op::sigmoid>>},
    Activation{"Sin", plain<primitive<Op::sin>>},
    Activation{"Sinh", plain<sinh>},
    Activation{"Softplus", plain<softplus>},
    Activation{"Softsign", plain<softsign>},
    Activation{"Sqrt", plain<primitive<Op::sqrt>>},
    Activation{"Swish", [](Scalar x, double alpha, double) { return swish(x, alpha); }, 1},
    Activation{"Tan", plain<primitive<Op::tan>>},
    Activation{"Tanh", plain<primitive<Op::tanh>>},
    Activation{"ThresholdedRelu", [](Scalar x, double alpha, double) { return select(x > alpha, x, 0); }, 1},
    Activation{"com.microsoft.Gelu", plain<gelu>},
    Activation{"com.microsoft.QuickGelu", [](Scalar x, double alpha, double) { return swish(x, alpha); }, 1.702},
};

Tensor map_floats(Tensor x, const Unary& function) {
  require_float(x);
  return map(x, function);
}

Tensor map_numbers(Tensor x, const Unary& function) {
  require_number(x);
  return map(x, function);
}

// For functions of reals that the standard also allows on integers.
Tensor map_as_reals(Tensor x, const Unary& function) {
  return map_numbers(x, [&](Scalar element) { return function(is_float(x.type()) ? element : cast(element, f64)); });
}

Tensor fold_inputs(const Call& call, Op op) {
  const std::vector<Tensor> inputs = call.all_inputs();
  Tensor result = widen(inputs[0]);
  for (size_t next = 1; next < inputs.size(); ++next) result = apply(op, result, widen(inputs[next]));
  return result;
}

Tensor modulo(Call& call) {
  if (call.integer("fmod", 0) != 0) return apply(Op::remainder, call.input(0), call.input(1));
  require_number(call.input(0));
  require_same_type(call.input(0), call.input(1));
  return map(call.input(0), call.input(1), floor_modulo);
}

Tensor bit_shift(Call& call) {
  const Tensor x = call.input(0);
  require_integer(x, "the input");
  require_same_type(x, call.input(1));
  const bool left = call.choice("direction", {"RIGHT", "LEFT"}) == 1;
  const int last_bit = bit_width(x.type()) - 1;
  return map(x, call.input(1), [&](Scalar bits, Scalar count) {
    const Scalar usable = count & last_bit;
    const Scalar shifted_out = !left && is_signed(x.type()) ? bits >> last_bit : 0;
    return select(equal(count, usable), left ? bits << usable : bits >> usable, shifted_out);
  });
}

Tensor clip(Call& call) {
  Tensor x = call.input(0);
  if (call.has("min")) x = map_floats(x, [&](Scalar element) { return maximum(element, call.real("min")); });
  if (call.has("max")) x = map_floats(x, [&](Scalar element) { return minimum(element, call.real("max")); });
  if (call.has_input(1)) x = apply(Op::maximum, x, scalar_in(call, 1));
  return call.has_input(2) ? apply(Op::minimum, x, scalar_in(call, 2)) : x;
}

Tensor is_infinite(Call& call) {
  require(is_float(call.input(0).type()), "the input must hold floats, but holds {}", call.input(0).type());
  const double low = call.integer("detect_negative", 1) != 0 ? -HUGE_VAL : NAN;
  const double high = call.integer("detect_positive", 1) != 0 ? HUGE_VAL : NAN;
  return map(
      call.input(0), [&](Scalar x) { return equal(x, low) | equal(x, high); }, boolean);
}

Tensor shrink(Call& call) {
  const double bias = call.real("bias", 0), threshold = call.real("lambd", 0.5);
  return map_as_reals(call.input(0),
                      [&](Scalar x) { return select(x < -threshold, x + bias, select(x > threshold, x - bias, 0)); });
}

Unary gelu_from(const Call& call) {
  return call.choice("approximate", {"none", "tanh"}, "none") == 0 ? gelu : gelu_by_tanh;
}

Tensor gated(Tensor gate, Tensor value, const Unary& activation) {
  require_float(gate);
  require_same_type(gate, value);
  require_shape(value, gate.shape(), "the gated input");
  return map(gate, value, [&](Scalar a, Scalar b) { return activation(a) * b; });
}

Tensor with_bias(const Call& call) { return call.has_input(1) ? call.input(0) + call.input(1) : call.input(0); }

Tensor cast_to(const Call& call, Type type) {
  const int direction = call.choice("round_mode", {"up", "down", "nearest"}, "up");
  return convert(call.input(0), type, {call.integer("saturate", 1) != 0, static_cast<Narrowing::Direction>(direction)});
}

void add_arithmetic(OperatorTable& table) {
  const std::initializer_list<std::pair<const char*, Op>> binary{{"Add", Op::add},
                                                                 {"Sub", Op::subtract},
                                                                 {"Mul", Op::multiply},
                                                                 {"Div", Op::divide},
                                                                 {"And", Op::bit_and},
                                                                 {"Or", Op::bit_or},
                                                                 {"Xor", Op::bit_xor},
                                                                 {"Equal", Op::equal},
                                                                 {"Less", Op::less},
                                                                 {"LessOrEqual", Op::less_equal},
                                                                 {"BitwiseAnd", Op::bit_and},
                                                                 {"BitwiseOr", Op::bit_or},
                                                                 {"BitwiseXor", Op::bit_xor}};
  for (const auto& [name, op] : binary) {
    table[name].lower = [op = op](Call& call) { call.give(apply(op, call.input(0), call.input(1))); };
  }
  add(table, "Greater", [](Call& call) { return apply(Op::less, call.input(1), call.input(0)); });
  add(table, "GreaterOrEqual", [](Call& call) { return apply(Op::less_equal, call.input(1), call.input(0)); });
  add(table, "Sum", [](Call& call) { return convert(fold_inputs(call, Op::add), call.input(0).type()); });
  add(table, "Min", [](Call& call) { return convert(fold_inputs(call, Op::minimum), call.input(0).type()); });
  add(table, "Max", [](Call& call) { return convert(fold_inputs(call, Op::maximum), call.input(0).type()); });
  add(table, "Mean", [](Call& call) {
    const auto count = static_cast<double>(call.inputs.size());
    return convert(map_floats(fold_inputs(call, Op::add), [&](Scalar sum) { return sum / count; }),
                   call.input(0).type());
  });
  add(table, "Abs", [](Call& call) { return map_numbers(call.input(0), primitive<Op::abs>); });
  add(table, "Neg", [](Call& call) { return map_numbers(call.input(0), primitive<Op::negate>); });
  add(table, "Sign", [](Call& call) { return map_numbers(call.input(0), sign); });
  add(table, "Not", [](Call& call) { return map(convert(call.input(0), boolean), [](Scalar x) { return !x; }); });
  add(table, "BitwiseNot", [](Call& call) {
    require_integer(call.input(0), "the input");
    return map(call.input(0), [](Scalar x) { return -x - 1; });
  });
  add(table, "Pow", [](Call& call) { return power(call.input(0), call.input(1)); });
  add(table, "Mod", modulo);
  add(table, "BitShift", bit_shift);
  add(table, "Clip", clip);
  add(table, "Where", [](Call& call) { return select(call.input(0), call.input(1), call.input(2)); });
  add(table, "IsNaN", [](Call& call) { return map(call.input(0), is_nan, boolean); });
  add(table, "IsInf", is_infinite);
  add(table, "com.microsoft.BiasAdd", [](Call& call) { return with_bias(call) + call.input(2); });
}

void add_activations(OperatorTable& table) {
  for (const Activation& activation : activations) {
    table[activation.name].lower = [&activation](Call& call) {
      const double alpha = activation.alpha ? call.real("alpha", activation.alpha) : 0;
      const double beta = activation.beta ? call.real(activation.beta_name, activation.beta) : 0;
      call.give(map_floats(call.input(0), [&](Scalar x) { return activation.function(x, alpha, beta); }));
    };
  }
  add(table, "Relu", [](Call& call) { return map_numbers(call.input(0), relu); });
  add(table, "Erf", [](Call& call) { return map_as_reals(call.input(0), primitive<Op::erf>); });
  add(table, "Shrink", shrink);
  add(table, "PRelu", [](Call& call) {
    require_number(call.input(0));
    require_same_type(call.input(0), call.input(1));
    return map(call.input(0), call.input(1), leaky_relu);
  });
  add(table, "Gelu", [](Call& call) { return map_floats(call.input(0), gelu_from(call)); });
  add(table, "GeGLU", [](Call& call) { return gated(call.input(0), call.input(1), gelu_from(call)); });
  add(table, "SwiGLU", [](Call& call) {
    return gated(call.input(0), call.input(1), [&](Scalar x) { return swish(x, call.real("alpha", 1)); });
  });
  add(table, "com.microsoft.BiasGelu", [](Call& call) { return map_floats(with_bias(call), gelu); });
  add(table, "com.microsoft.FastGelu", [](Call& call) { return map_floats(with_bias(call), gelu_by_tanh); });
  add(table, "com.microsoft.BiasSplitGelu", [](Call& call) {
    const std::vector<Tensor> halves = split_evenly(with_bias(call), -1, 2);
    return gated(halves[1], halves[0], gelu);
  });
}

}  // namespace

Unary activation_named(std::string_view name, std::vector<double>& alphas, std::vector<double>& betas) {
  const auto* found = std::ranges::find_if(activations, [&](const Activation& activation) {
    return std::ranges::equal(name, std::string_view(activation.name),
                              [](unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); });
  });
  require(found != activations.end(), "\"{}\" is not an activation, as Relu, Sigmoid and Tanh are", name);
  const auto take = [](std::vector<double>& list, std::optional<double> otherwise) {
    if (!otherwise || list.empty()) return otherwise.value_or(0);
    const double first = list.front();
    list.erase(list.begin());
    return first;
  };
  return [found, alpha = take(alphas, found->alpha), beta = take(betas, found->beta)](Scalar x) {
    return found->function(x, alpha, beta);
  };
}

void add_elementwise_operators(OperatorTable& table) {
  add_arithmetic(table);
  add_activations(table);
  add(table, "Cast", [](Call& call) { return cast_to(call, type_of_code(call.integer("to"))); });
  add(table, "CastLike", [](Call& call) { return cast_to(call, call.input(1).type()); });
  add(table, "BitCast", [](Call& call) { return reinterpret(call.input(0), type_of_code(call.integer("to"))); });
}

}  // namespace marquet::core::onnx
