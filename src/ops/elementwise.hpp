#pragma once

#include "ops/builder.hpp"

namespace marquet::core {

// Every element is `value`, converted to the type.
Tensor filled(GraphBuilder& builder, Type type, const Shape& shape, double value);
// A vector of sizes or positions, as i64.
Tensor integer_vector(GraphBuilder& builder, const std::vector<Expr>& elements);
// Whether it is a constant with no bit set.
bool is_constant_zero(Tensor x);

// A function of corresponding elements. Inputs broadcast, and the result has the given type, or else the first input's.
// The function sees and gives numbers, even for types that are stored as codes.
using Unary = std::function<Scalar(Scalar)>;
using Binary = std::function<Scalar(Scalar, Scalar)>;
using Variadic = std::function<Scalar(std::span<const Scalar>)>;
Tensor map(Tensor x, const Unary& function, std::optional<Type> type = {});
Tensor map(Tensor left, Tensor right, const Binary& function, std::optional<Type> type = {});
Tensor map(const std::vector<Tensor>& inputs, const Variadic& function, std::optional<Type> type = {});

void require_same_type(Tensor left, Tensor right);
// These refuse booleans, and the floats that are stored as codes.
void require_number(Tensor x);
void require_float(Tensor x);
void require_integer(Tensor x, std::string_view what);

// One scalar primitive on two tensors of one type.
Tensor apply(Op op, Tensor left, Tensor right);
Tensor operator+(Tensor left, Tensor right);
Tensor operator-(Tensor left, Tensor right);
Tensor operator*(Tensor left, Tensor right);
Tensor operator/(Tensor left, Tensor right);
// The same tensor if the factor is 1.
Tensor operator*(Tensor x, double factor);
// `then` where the mask, of any type, is not zero.
Tensor select(Tensor mask, Tensor then, Tensor otherwise);
// In the base's type. The exponent may have another.
Tensor power(Tensor base, Tensor exponent);

}  // namespace marquet::core
