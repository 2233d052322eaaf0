#pragma once

#include "runtime/interpreter/routine.hpp"

namespace marquet::core::interpreter {

// Thrown when lowering needs the elements of a tensor that so far has only a type and a shape.
struct NeedsData {};

// A segment that is not compiled yet.
struct Lowered {
  std::shared_ptr<Segment> segment;
  Graph graph;
};

// Lowers the steps from `begin` on, for as long as one device can run them with what the environment holds now.
Lowered lower_segment(const Routine& routine, size_t begin, const std::vector<Slot>& slots,
                      const Environment& environment, const InterpreterOptions& options);

}  // namespace marquet::core::interpreter
