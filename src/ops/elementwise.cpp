#include "ops/elementwise.hpp"

#include <algorithm>

#include "ops/convert.hpp"
#include "ops/functions.hpp"
#include "ops/views.hpp"

namespace marquet::core {
namespace {

// The powers that models use most need no logarithm.
std::optional<Tensor> common_power(Tensor base, double exponent) {
  if (exponent == 1) return base;
  if (exponent == 2) return map(base, square);
  if (exponent == 3) return map(base, [](Scalar x) { return x * x * x; });
  if (!is_float(base.type())) return {};
  if (exponent == 0.5) return map(base, [](Scalar x) { return apply(Op::sqrt, x); });
  if (exponent == -0.5) return map(base, [](Scalar x) { return 1 / apply(Op::sqrt, x); });
  if (exponent == -1) return map(base, [](Scalar x) { return 1 / x; });
  return {};
}

}  // namespace

Tensor filled(GraphBuilder& builder, Type type, const Shape& shape, double value) {
  return builder.generate(type, shape, [&](Point& point) {
    if (is_float(type)) return encode(point.real(type == f64 ? f64 : f32, value), type);
    if (type == boolean) return point.integer(boolean, value != 0 ? 1 : 0);
    return encode(point.integer(register_type(type), saturate_to(register_type(type), value)), type);
  });
}

Tensor integer_vector(GraphBuilder& builder, const std::vector<Expr>& elements) {
  const auto count = static_cast<int64_t>(elements.size());
  if (std::ranges::all_of(elements, &Expr::is_constant)) {
    return builder.constant(Array::of_integers(i64, {count}, evaluate(elements, {})));
  }
  return builder.generate(i64, {count}, [&](Point& point) {
    Scalar element = point.position(elements[0]);
    for (int64_t entry = 1; entry < count; ++entry) {
      element = select(point.inside({{point.index[0] - entry, 1}}), point.position(elements[entry]), element);
    }
    return element;
  });
}

bool is_constant_zero(Tensor x) {
  if (!x.builder().is_constant(x)) return false;
  const Array array = x.builder().known(x);
  return std::all_of(array.data.get(), array.data.get() + array.bytes(),
                     [](std::byte bits) { return bits == std::byte{}; });
}

Tensor map(const std::vector<Tensor>& inputs, const Variadic& function, std::optional<Type> type) {
  require(!inputs.empty(), "there must be at least one input");
  Shape shape = inputs[0].shape();
  for (const Tensor input : inputs) shape = broadcast_shapes(input.sizes(), shape, input.shape());
  const Type result_type = type.value_or(inputs[0].type());
  return inputs[0].builder().generate(result_type, shape, [&](Point& point) {
    std::vector<Scalar> elements;
    elements.reserve(inputs.size());
    for (const Tensor input : inputs) elements.push_back(decode(point.broadcast(input), input.type()));
    return encode(function(elements), result_type);
  });
}

Tensor map(Tensor x, const Unary& function, std::optional<Type> type) {
  return map(
      std::vector{x}, [&](std::span<const Scalar> elements) { return function(elements[0]); }, type);
}

Tensor map(Tensor left, Tensor right, const Binary& function, std::optional<Type> type) {
  return map(
      {left, right}, [&](std::span<const Scalar> pair) { return function(pair[0], pair[1]); }, type);
}

void require_same_type(Tensor left, Tensor right) {
  require(left.type() == right.type(), "inputs must have one type, but are {} and {}", left.type(), right.type());
}

void require_number(Tensor x) {
  require(is_integer(x.type()) || is_float(register_type(x.type())),
          "the input must hold integers or floats of 16 bits or more, but holds {}", x.type());
}

void require_float(Tensor x) {
  require(is_float(register_type(x.type())), "the input must hold floats of 16 bits or more, but holds {}", x.type());
}

void require_integer(Tensor x, std::string_view what) {
  require(is_integer(x.type()), "{} must hold integers, but holds {}", what, x.type());
}

Tensor apply(Op op, Tensor left, Tensor right) {
  require_same_type(left, right);
  const bool compares = op == Op::equal || op == Op::less || op == Op::less_equal;
  const bool bitwise = op == Op::bit_and || op == Op::bit_or || op == Op::bit_xor;
  const bool suits = bitwise ? !is_float(left.type()) : left.type() != boolean || op == Op::equal;
  require(suits, "{} is not defined for {}", to_string(op), left.type());
  return map(
      left, right, [&](Scalar a, Scalar b) { return apply(op, a, b); }, compares ? boolean : left.type());
}

Tensor operator+(Tensor left, Tensor right) { return apply(Op::add, left, right); }
Tensor operator-(Tensor left, Tensor right) { return apply(Op::subtract, left, right); }
Tensor operator*(Tensor left, Tensor right) { return apply(Op::multiply, left, right); }
Tensor operator/(Tensor left, Tensor right) { return apply(Op::divide, left, right); }

Tensor operator*(Tensor x, double factor) {
  if (factor == 1) return x;
  return map(x, [&](Scalar element) { return (is_float(x.type()) ? element : cast(element, f64)) * factor; });
}

Tensor select(Tensor mask, Tensor then, Tensor otherwise) {
  require_same_type(then, otherwise);
  return map(
      {mask, then, otherwise},
      [](std::span<const Scalar> elements) { return select(cast(elements[0], boolean), elements[1], elements[2]); },
      then.type());
}

Tensor power(Tensor base, Tensor exponent) {
  require_number(base);
  GraphBuilder& builder = base.builder();
  if (product(exponent.shape()) == 1 && exponent.rank() <= base.rank() && builder.is_constant(exponent)) {
    if (const std::optional<Tensor> result = common_power(base, builder.known(exponent).reals()[0])) return *result;
  }
  return map(base, exponent, [&](Scalar x, Scalar y) {
    if (is_float(base.type())) return apply(Op::power, x, cast(y, x.type()));
    return is_float(exponent.type()) ? apply(Op::power, cast(x, f64), cast(y, f64)) : integer_power(x, y);
  });
}

}  // namespace marquet::core
