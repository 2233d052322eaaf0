#pragma once

#include "runtime/interpreter/routine.hpp"

// A key-value cache is kept between runs, and each run's is the last one's followed by more. It is given room to
// spare, so that only the new part is written.
namespace marquet::core::interpreter {

// Finds the outputs of a lowered segment that grow from their kept inputs, and the inputs that have room already.
// Gives each a symbol for its room, in the segment's signature and in the graph.
void plan_rooms(Segment& segment, Graph& graph, const std::vector<Slot>& slots, const Environment& environment);

// The room that an input needs for a run: what it has, if that is enough.
int64_t room_for(const Signature::Roomy& roomy, const Held& tensor, std::span<const int64_t> symbols);

}  // namespace marquet::core::interpreter
