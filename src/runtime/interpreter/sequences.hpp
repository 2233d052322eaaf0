#pragma once

#include "runtime/interpreter/routine.hpp"

// A segment serves one length of each sequence. So that a sequence can grow in a loop, the operators that only pick,
// add or drop its tensors also run between segments.
namespace marquet::core::interpreter {

// Whether the step is such an operator, on a sequence that the environment holds.
bool handles_sequence(const Step& step, const Environment& environment);
Content run_on_sequence(const Step& step, Environment& environment);

}  // namespace marquet::core::interpreter
