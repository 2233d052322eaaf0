#pragma once

#include <map>

#include "ir/graph.hpp"

namespace marquet::core {

// Which values lie inside which.
struct SubTensors {
  std::vector<int> roots;                   // By value: the value that owns its memory, which may be itself.
  std::vector<Index> origins;               // By value: where it begins in its root.
  std::map<int, std::string> copy_reasons;  // By the value that a copy was added to write.
};

// Places the parts of each concat inside the whole, and the base of each update in its output. Adds a copy to the graph
// wherever a value cannot move there; unless `share` is set, everywhere.
SubTensors place_sub_tensors(Graph& graph, bool share);

}  // namespace marquet::core
