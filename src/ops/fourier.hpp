#pragma once

#include "ops/builder.hpp"

namespace marquet::core {

// The discrete Fourier transform of [..., length, parts], where parts is 1 for real numbers or 2 for complex ones.
// The result is complex, unrounded and unscaled in either direction.
Tensor fourier_transform(Tensor x, bool inverse);

}  // namespace marquet::core
