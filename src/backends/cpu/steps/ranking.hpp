#pragma once

#include <span>

#include "backends/cpu/memory.hpp"

namespace marquet::core::cpu {

// Fills `positions` with those of the first values in the order of a Sort. T is float, double or a 64-bit integer.
template <class T>
void rank_first(std::span<const T> values, bool descending, std::span<int64_t> positions, Scratch scratch);

}  // namespace marquet::core::cpu
