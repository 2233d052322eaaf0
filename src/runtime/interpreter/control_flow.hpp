#pragma once

#include "onnx/model.hpp"
#include "runtime/interpreter/content.hpp"

// If, Loop, Scan and SequenceMap.
namespace marquet::core::interpreter {

class Execution;
struct Step;

inline constexpr std::array<std::string_view, 4> control_flow_operators{"If", "Loop", "Scan", "SequenceMap"};
bool is_control_flow(const onnx::Node& node);
// The subgraphs that a node runs, and none for other operators. Throws if one is missing or has the wrong ports.
std::vector<const onnx::Graph*> bodies_of(const onnx::Node& node);
std::vector<Content> run_control_flow(const Step& step, Execution& execution);

}  // namespace marquet::core::interpreter
