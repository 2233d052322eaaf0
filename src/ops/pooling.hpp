#pragma once

#include "ops/window.hpp"

namespace marquet::core {

// Padding never wins.
Tensor max_pool(Tensor x, Window window);
// Where in x, flattened, the first maximum of each window lies. `column_major` reverses the spatial axes for that.
Tensor max_pool_positions(Tensor x, Window window, bool column_major = false);
// With `count_padding`, the divisor is the window's area inside the padded extent; otherwise, inside x.
Tensor average_pool(Tensor x, Window window, bool count_padding);
// The p-norm of each window.
Tensor norm_pool(Tensor x, Window window, double p);
// Zeros of the given shape, with each element of x at its flattened position.
Tensor max_unpool(Tensor x, Tensor positions, const Shape& shape);
// Sums [batch, channels * taps, window positions] back into [batch, channels, image...].
Tensor columns_to_image(Tensor columns, const Shape& image, Window window);

}  // namespace marquet::core
