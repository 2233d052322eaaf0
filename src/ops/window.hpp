#pragma once

#include "ops/builder.hpp"

namespace marquet::core {

// How a kernel slides over the spatial axes of [batch, channels, spatial...].
// Each list has one entry for each spatial axis, or is empty for strides and dilations of 1 and no padding.
struct Window {
  Integers kernel = {};  // A convolution takes it from its weights.
  Integers strides = {}, dilations = {};
  Shape before = {}, after = {};
  bool ceil_mode = false;  // Keeps a last window that overhangs, if it starts in the input or the leading padding.

  // The input positions that one window covers.
  int64_t span(int axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
};

// Checks the window against x's rank, and fills in the empty lists.
Window completed(Window window, Tensor x);
// The spatial extents of the result, for a completed window.
Shape window_positions(const Window& window, Tensor x);
// The spatial index in the input that one tap of the window at `position` reads. It may lie in the padding.
Index window_source(const Window& window, const Index& position, const Index& tap);
Window with_kernel_of(Window window, Tensor weights);

inline Shape spatial_shape(Tensor x) { return part_of(x.shape(), 2, x.rank()); }

}  // namespace marquet::core
