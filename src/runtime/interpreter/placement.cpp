#include "runtime/interpreter/placement.hpp"

#include <algorithm>

namespace marquet::core::interpreter {
namespace {

bool computes_in_f64(const Node& node) {
  return std::ranges::any_of(node.formulas(), [](const Formula* formula) {
    return std::ranges::find(formula->code, f64, &Instruction::type) != formula->code.end();
  });
}

// Empty if the device can run the node.
std::string_view refusal(const Device& device, const Node& node) {
  if (const auto* custom = node.as<Custom>()) {
    const bool has_source = (device.name().starts_with("cuda") && !custom->cuda_source.empty()) ||
                            (device.name().starts_with("opencl") && !custom->opencl_source.empty());
    return has_source ? "" : "cannot run a custom kernel that has no source for it";
  }
  return computes_in_f64(node) && !device.target().has_f64 ? "has no float64" : "";
}

}  // namespace

std::optional<DeviceChoice> choose_device(GraphBuilder& builder, size_t first_node,
                                          std::span<const std::shared_ptr<Device>> devices) {
  std::vector<const Node*> work;
  for (const Node& node : std::span(builder.graph().nodes).subspan(first_node)) {
    const auto is_constant = [&](int value) { return builder.is_constant({builder, value}); };
    if (node.as<Custom>() != nullptr || !std::ranges::all_of(node.writes(), is_constant)) work.push_back(&node);
  }
  if (work.empty()) return {};

  std::string reasons;
  for (const auto& device : devices) {
    const auto refused = std::ranges::find_if(work, [&](const Node* node) { return !refusal(*device, *node).empty(); });
    if (refused == work.end()) return DeviceChoice{device, reasons};
    reasons += fmt::format("{}{} {}", reasons.empty() ? "" : "; ", device->name(), refusal(*device, **refused));
  }
  fail("{}; name a device that can run it, or add one to a list such as \"opencl,cpu\"", reasons);
}

}  // namespace marquet::core::interpreter
