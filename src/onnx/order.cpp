#include "onnx/order.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace marquet::core::onnx {
namespace {

void add_outer_names(const Graph& graph, std::vector<std::string_view>& names) {
  std::unordered_set<std::string_view> known;
  for (const Port& port : graph.inputs) known.insert(port.name);
  for (const auto& [name, array] : graph.initializers) known.insert(name);
  const auto read = [&](std::string_view name) {
    if (known.insert(name).second) names.push_back(name);
  };
  for (const Node& node : graph.nodes) {
    for (const std::string_view name : names_read(node)) read(name);
    known.insert(node.outputs.begin(), node.outputs.end());
  }
  for (const Port& port : graph.outputs) read(port.name);
}

}  // namespace

const std::string& display_name(const Node& node) {
  const auto output = std::ranges::find_if_not(node.outputs, &std::string::empty);
  return node.name.empty() && output != node.outputs.end() ? *output : node.name;
}

std::string describe(const Node& node) {
  return fmt::format("node \"{}\" ({}{}{}, opset {})", display_name(node), node.domain, node.domain.empty() ? "" : ".",
                     node.op_type, node.opset);
}

std::vector<std::string_view> names_read(const Node& node) {
  std::vector<std::string_view> names(node.inputs.begin(), node.inputs.end());
  for (const auto& [name, attribute] : node.attributes) {
    if (const auto* graph = std::get_if<std::shared_ptr<const Graph>>(&attribute)) add_outer_names(**graph, names);
  }
  std::erase(names, "");
  return names;
}

void sort_nodes(Graph& graph) {
  std::unordered_map<std::string_view, size_t> writer_of;
  for (size_t number = 0; number < graph.nodes.size(); ++number) {
    for (const std::string& name : graph.nodes[number].outputs) writer_of.emplace(name, number);
  }

  // A depth-first walk with a stack of its own, since a chain of nodes may be very long.
  enum class Mark : uint8_t { unseen, waiting, placed };
  struct Visit {
    size_t node;
    std::vector<std::string_view> unread;
  };
  std::vector<Mark> marks(graph.nodes.size(), Mark::unseen);
  std::vector<Visit> stack;
  std::vector<size_t> order;
  const auto visit = [&](size_t node) {
    if (marks[node] == Mark::waiting)
      fail("{} depends on its own output: the graph has a cycle", describe(graph.nodes[node]));
    if (marks[node] == Mark::placed) return;
    marks[node] = Mark::waiting;
    stack.push_back({node, names_read(graph.nodes[node])});
  };
  for (size_t first = 0; first < graph.nodes.size(); ++first) {
    for (visit(first); !stack.empty();) {
      if (auto& [node, unread] = stack.back(); unread.empty()) {
        marks[node] = Mark::placed;
        order.push_back(node);
        stack.pop_back();
      } else {
        const auto writer = writer_of.find(unread.back());
        unread.pop_back();
        if (writer != writer_of.end()) visit(writer->second);
      }
    }
  }

  std::vector<Node> sorted;
  sorted.reserve(order.size());
  for (const size_t node : order) sorted.push_back(std::move(graph.nodes[node]));
  graph.nodes = std::move(sorted);
}

}  // namespace marquet::core::onnx
