#pragma once

#include "ops/builder.hpp"

// Pooling over regions of interest, each of which is cut into bins.
namespace marquet::core {

struct RegionPooling {
  // The first two interpolate. The last gives 0 for an empty bin.
  enum Method : uint8_t { mean_of_samples, largest_sample, largest_pixel };
  Tensor x;
  Tensor regions, images;  // Rows of x1, y1, x2, y2, and the image of each.
  Method method;
  int64_t height, width;
  double scale = 1;     // From the regions' coordinates to pixels.
  int64_t samples = 0;  // Along each axis of a bin, or 0 for about one to a pixel.
  bool half_pixel = true;
};

// The most samples or pixels that any bin has along each axis, which the data decides unless the count is given.
Tensor region_window(const RegionPooling& pooling);
// [regions, channels, height, width], given those two numbers.
Tensor pool_regions(const RegionPooling& pooling, const Shape& window);

}  // namespace marquet::core
