#pragma once

#include "ir/node.hpp"

// What the generator needs to know about integer expressions.
namespace marquet::core::gpu {

// Visits each symbol, axis and datum, and the symbols in the extents of the latter two.
void for_each_variable(Expr value, const std::function<void(const Atom&)>& visit);

std::string expression_text(Expr value, const std::function<std::string(const Atom&)>& variable_name);

// The same condition in the largest unit that it allows, so that the lanes of an aligned run come to share it.
Guard coarsened(const Guard& guard);

// Like unflatten, but a number that is too large shows as a first digit beyond its extent.
Index digits_of(Expr number, const Shape& extents);

// The axis along which an access moves by the least, among those along which it moves at all; or -1.
int nearest_axis(const Instruction& access, const Shape& shape, std::span<const int64_t> symbols);

// The most lanes, a power of two up to `limit`, that make aligned vectors of the access along the axis.
int vector_lanes(const Instruction& access, const Shape& shape, int axis, int limit);

}  // namespace marquet::core::gpu
