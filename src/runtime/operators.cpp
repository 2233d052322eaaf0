#include <marquet/tools.hpp>

#include "onnx/call.hpp"
#include "runtime/interpreter/control_flow.hpp"

namespace marquet {

std::map<std::string, std::string> operators() {
  std::map<std::string, std::string> places;
  for (const auto& [name, entry] : core::onnx::operator_table()) places[name] = entry.on_host ? "host" : "device";
  for (const std::string_view name : core::interpreter::control_flow_operators) places[std::string(name)] = "host";
  return places;
}

}  // namespace marquet
