#pragma once

#include "ir/node.hpp"

namespace marquet::core {

// Another loop nest over the same points: old axis n is positions[n], in terms of the axes of `shape`.
struct Renesting {
  Shape shape;
  Index positions;
};

// Splits axes wherever `uses` divides one by a factor of its extent, which makes reshapes and blocks plain strides.
Renesting split_axes(const Shape& shape, std::span<const Expr> uses);

// If `index`, a function of the axes of `from`, reaches each element of `to` exactly once: the function back.
std::optional<Index> invert(const Shape& from, const Index& index, const Shape& to);

// Renests the domain of a kernel's map or reduction, so that addresses are plain strides where they can be, axes are
// few, and the last axis is the one along which its first store (a reduction's first load) is most nearly contiguous.
void simplify_loops(Node& node, std::span<const int64_t> examples);

// A load or store whose offset is base + sum of strides[n] * axis n. All of these are sizes, which use no axis.
struct Strided {
  Expr base;
  Shape strides;
};
std::optional<Strided> as_strided(Expr offset, int rank);

// How far `position` first moves as an axis counts up, or 0 if it does not. For choosing layouts and loop orders.
int64_t step_along(Expr position, int axis, std::span<const int64_t> examples);

}  // namespace marquet::core
