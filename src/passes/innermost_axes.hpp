#pragma once

#include "ir/graph.hpp"

namespace marquet::core {

struct AxisChoice {
  int axis;         // The one to store innermost; -1 at rank 0.
  bool multiplied;  // A contraction or attention asked for it, so its rows should be aligned.
};

// Chooses for each value. Those with the same entry in `roots` share memory and get one choice; it may be empty.
std::vector<AxisChoice> choose_innermost_axes(const Graph& graph, const std::vector<int>& roots);

}  // namespace marquet::core
