#pragma once

#include "base/array.hpp"

namespace marquet::core {

// Fills `to` in row-major order from elements that lie `strides` apart. `type` is that of `to`, or f32.
void copy_strided(Type type, const std::byte* from, const Integers& extents, const Integers& strides, const Array& to);

}  // namespace marquet::core
