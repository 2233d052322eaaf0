#pragma once

#include "backends/gpu/nest.hpp"

namespace marquet::core::gpu {

// How to read a normalisation's input, into row[point].
AccessOptions row_reading(const Normalize& anchor);

// Writes one pass over a thread's share of its rows, and gives `body` the points that row[] then holds.
using RowPass = std::function<void(const std::function<void(const Points&)>& body)>;

// Writes the statistics of each thread's `rows`, which are the windows of the nest. Gives the normalised row[point].
Registers normalize_rows(KernelSource& source, Nest& nest, const Normalize& anchor, int rows, const RowPass& pass);

}  // namespace marquet::core::gpu
