#pragma once

#include <map>
#include <optional>
#include <variant>

#include "ir/layout.hpp"

namespace marquet::core {
class CarriedEntries;
}

// A model as its author wrote it: read from a file, or recorded by the public builder.
namespace marquet::core::onnx {

struct Graph;

using Attribute = std::variant<int64_t, double, std::string, Integers, std::vector<double>, std::vector<std::string>,
                               Array, std::shared_ptr<const Graph>>;

struct Node {
  std::string name, domain, op_type;         // The default domain is "".
  std::vector<std::string> inputs, outputs;  // An empty name is an omitted one.
  std::map<std::string, Attribute, std::less<>> attributes;
  int64_t opset = 0;  // The version of its domain.
};

struct Dimension {
  int64_t extent = -1;  // -1 if it is not fixed.
  std::string symbol = {};
};

// An input or output of a graph.
struct Port {
  std::string name;
  Type type = f32;
  std::optional<std::vector<Dimension>> shape = {};  // Missing if even the rank is unknown.
  bool is_sequence = false, is_optional = false;
  Arrangement arrangement = {};
};

struct Graph {
  std::vector<Node> nodes;  // In an order that can run, with model-local functions expanded.
  std::vector<Port> inputs, outputs;
  std::map<std::string, Array, std::less<>> initializers;
};

struct Model {
  std::string label;  // What messages call it, such as the file's path.
  Graph graph;
  std::map<std::string, std::string> metadata;
  std::shared_ptr<CarriedEntries> compiled = {};  // The kernels of a .marquet file.
};

}  // namespace marquet::core::onnx
