#include "onnx/call.hpp"
#include "onnx/order.hpp"
#include "runtime/interpreter.hpp"
#include "runtime/interpreter/control_flow.hpp"

namespace marquet::core {
namespace {

using NodesByOperator = std::map<std::string, std::vector<const onnx::Node*>>;

void collect(const onnx::Graph& graph, NodesByOperator& found) {
  for (const onnx::Node& node : graph.nodes) {
    if (!interpreter::is_control_flow(node) && onnx::find_operator(node) == nullptr) {
      found[node.domain.empty() ? node.op_type : node.domain + "." + node.op_type].push_back(&node);
    }
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* body = std::get_if<std::shared_ptr<const onnx::Graph>>(&attribute)) collect(**body, found);
    }
  }
}

std::string_view reason_for(const onnx::Node& node) {
  const std::string& type = node.op_type;
  if (node.domain == "ai.onnx.ml") return "the classical models of ai.onnx.ml are left out";
  if (node.domain.ends_with(".training")) return "training is left out";
  if (!node.domain.empty()) return "export the model with ONNX's standard operators, or define this one";
  if (type.starts_with("String") || type == "RegexFullMatch" || type == "TfIdfVectorizer") {
    return "strings and text are left out, so prepare them before the model";
  }
  return type == "ImageDecoder" ? "image decoding is left out, so pass the pixels" : "ONNX has no such operator";
}

}  // namespace

std::vector<std::string> unsupported_operators(const onnx::Model& model) {
  NodesByOperator found;
  collect(model.graph, found);
  std::vector<std::string> lines;
  for (const auto& [name, nodes] : found) {
    const std::string others = nodes.size() > 1 ? fmt::format(" and {} more", nodes.size() - 1) : "";
    lines.push_back(fmt::format("{}, in node \"{}\"{}: {}", name, display_name(*nodes.front()), others,
                                reason_for(*nodes.front())));
  }
  return lines;
}

}  // namespace marquet::core
