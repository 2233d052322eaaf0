#include "runtime/recording.hpp"

#include <algorithm>

#include "runtime/objects.hpp"

namespace marquet::core {
namespace {

constexpr int64_t onnx_opset = 24;
// Names that the builder makes up hold this character, so they never meet the caller's.
constexpr char reserved = '#';

std::string simplified(std::string_view name) {
  std::string result;
  for (const unsigned char letter : name) {
    if (letter != '_') result += static_cast<char>(std::tolower(letter));
  }
  return result;
}

onnx::Node node_of(std::string_view key) {
  const size_t dot = key.rfind('.');
  if (dot == std::string_view::npos) return {.op_type = std::string(key), .opset = onnx_opset};
  return {.domain = std::string(key.substr(0, dot)), .op_type = std::string(key.substr(dot + 1)), .opset = 1};
}

Array ones_like(Tensor tensor) {
  Integers shape = evaluate(tensor.shape(), tensor.sizes().examples());
  const Integers ones(element_count(shape), 1);
  return Array::of_integers(tensor.type(), std::move(shape), ones);
}

onnx::Node link(std::string_view name, std::string from, const std::string& to) {
  onnx::Node node = node_of(name);
  node.name = to;
  node.inputs = {std::move(from)};
  node.outputs = {to};
  return node;
}

}  // namespace

onnx::Node node_named(std::string_view name) {
  static const auto by_simple_name = [] {
    std::map<std::string, std::string> keys;
    for (const std::string_view domain : {"marquet", "", "com.microsoft"}) {
      for (const auto& [key, definition] : onnx::operator_table()) {
        if (const onnx::Node node = node_of(key); node.domain == domain) keys.emplace(simplified(node.op_type), key);
      }
    }
    return keys;
  }();
  if (onnx::find_operator(node_of(name)) != nullptr || name == "If" || name == "Loop") return node_of(name);
  const auto found = by_simple_name.find(simplified(name));
  require(found != by_simple_name.end(), "there is no such operator; ONNX's and Marquet's own can be used");
  return node_of(found->second);
}

}  // namespace marquet::core

namespace marquet {

using core::require;
using Recording = Value::Recording;

int Recording::add_entry(std::string_view kind, core::Tensor tensor) {
  const int number = static_cast<int>(entries.size());
  entries.push_back({tensor, fmt::format("{}{}{}", kind, core::reserved, number), open_scopes.back().number});
  return number;
}

int Recording::add_constant(const core::Array& array) {
  const int number = add_entry("constant", scratch.constant(array));
  entries[number].constant = array;
  entries[number].scope = 0;
  return number;
}

int Recording::add_unknown(std::string_view kind, Type type, core::Shape shape) {
  return add_entry(kind, scratch.input(type, std::move(shape)));
}

core::Expr Recording::unknown_size(int64_t example, const std::string& symbol) {
  if (const auto found = symbols_.find(symbol); found != symbols_.end()) return found->second;
  const core::Expr size = scratch.sizes().add_symbol(std::max<int64_t>(example, 1));
  if (!symbol.empty()) symbols_.emplace(symbol, size);
  return size;
}

std::vector<core::Tensor> Recording::results_of(core::onnx::Call& call) {
  const core::onnx::Operator* definition = core::onnx::find_operator(call.node);
  require(definition != nullptr, "control flow is built with `condition` and `loop`");
  std::vector<core::Tensor> results;
  if (definition->lower) {
    // A scale for the whole tensor leaves the axis unread.
    core::onnx::Lookups read;
    if (call.node.op_type.ends_with("uantizeLinear")) read.attributes.emplace("axis");
    call.lookups = &read;
    if (definition->measure) {
      // The extents of its loops have no bearing on its results' shapes.
      core::onnx::Call measuring = call;
      definition->measure->lower(measuring);
      call.measured = scratch.constant(core::ones_like(std::get<core::Tensor>(measuring.outputs[0])));
    }
    definition->lower(call);
    call.lookups = nullptr;
    core::onnx::require_all_read(call.node, read);
    for (const core::onnx::Item& item : call.outputs) {
      require(std::holds_alternative<core::Tensor>(item), "its result is not a tensor, which the builder needs");
      results.push_back(std::get<core::Tensor>(item));
    }
    return results;
  }
  // A trial on made-up data checks the call and tells types and ranks. Marquet's own host operators pad their results
  // to a size that does not depend on the data.
  std::vector<std::optional<core::Array>> arrays(call.inputs.size());
  bool is_fixed = call.node.domain == "marquet";
  for (size_t number = 0; number < arrays.size(); ++number) {
    const auto input = call.optional_input(number);
    if (!input) continue;
    arrays[number] = scratch.is_constant(*input) ? scratch.known(*input) : core::ones_like(*input);
    is_fixed = is_fixed && std::ranges::all_of(input->shape(), &core::Expr::is_constant);
  }
  for (const core::Array& array : definition->on_host(call.node, arrays)) {
    core::Shape shape;
    for (const int64_t extent : array.shape) shape.push_back(is_fixed ? extent : unknown_size(extent));
    results.push_back(scratch.input(array.type, shape));
  }
  return results;
}

std::vector<int> Recording::call(core::onnx::Node node, const std::vector<int>& inputs, int outputs) {
  require(outputs >= 1, "it needs at least 1 output, but {} were asked for", outputs);
  node.outputs.assign(outputs, "wanted");
  core::onnx::Call call{node, scratch};
  for (const int input : inputs) {
    node.inputs.push_back(input == omitted ? "" : entries[input].name);
    call.inputs.emplace_back();
    if (input != omitted) call.inputs.back() = entries[input].tensor;
  }
  std::vector<core::Tensor> results;
  try {
    results = results_of(call);
  } catch (const core::NotKnownYet&) {
    core::fail("an input that decides its shape is computed from data; give a constant or a size instead");
  }
  require(results.size() >= outputs, "it gives {} outputs, but {} were asked for", results.size(), outputs);

  Step step{node, inputs};
  for (int number = 0; number < outputs; ++number) step.outputs.push_back(add_entry(node.op_type, results[number]));
  open_scopes.back().steps.push_back(step);
  return step.outputs;
}

Recording::Scope Recording::nested(const std::function<void()>& fill) {
  open_scopes.push_back({.number = scope_count_++});
  try {
    fill();
  } catch (...) {
    open_scopes.pop_back();
    throw;
  }
  Scope scope = std::move(open_scopes.back());
  open_scopes.pop_back();
  return scope;
}

void Recording::claim(const std::string& name) {
  require(!name.empty() && name.find(core::reserved) == std::string::npos,
          "a name must not be empty or hold '{}', but is \"{}\"", core::reserved, name);
  require(claimed_.insert(name).second, "the name \"{}\" is already taken", name);
}

void Recording::rename(int value, const std::string& name) {
  std::string& current = entries[value].name;
  if (current == name) return;
  require(!claimed_.contains(current), "the value \"{}\" cannot be named \"{}\" as well", current, name);
  claim(name);
  current = name;
}

void Recording::write(const Step& step, core::onnx::Graph& graph) const {
  core::onnx::Node node = step.node;
  node.name = entries[step.outputs.front()].name;
  node.inputs.clear();
  node.outputs.clear();
  for (const int input : step.inputs) node.inputs.push_back(input == omitted ? "" : entries[input].name);
  for (const auto& [name, body] : step.bodies) {
    node.attributes[name] = std::make_shared<const core::onnx::Graph>(graph_of(body));
  }
  std::vector<core::onnx::Node> reorders;
  for (const int output : step.outputs) {
    const Entry& entry = entries[output];
    node.outputs.push_back(entry.forced ? entry.name + core::reserved : entry.name);
    if (!entry.forced) continue;
    reorders.push_back(core::link("marquet.Reorder", node.outputs.back(), entry.name));
    reorders.back().attributes = {{"format", std::string(to_string(entry.forced->format))},
                                  {"pad_before", entry.forced->before},
                                  {"pad_after", entry.forced->after},
                                  {"forced", int64_t{1}}};
  }
  graph.nodes.push_back(std::move(node));
  graph.nodes.insert(graph.nodes.end(), reorders.begin(), reorders.end());
}

core::onnx::Graph Recording::graph_of(const Scope& scope) const {
  const auto port_of = [&](const Port& described) {
    const Entry& entry = entries[described.value];
    core::onnx::Port port = described.port;
    if (port.name.empty()) port.name = entry.name;
    port.type = entry.tensor.type();
    if (port.shape) return port;
    port.shape.emplace();
    for (const core::Expr extent : entry.tensor.shape()) {
      port.shape->push_back({extent.is_constant() ? extent.constant() : -1});
    }
    return port;
  };
  core::onnx::Graph graph;
  for (const Port& input : scope.inputs) graph.inputs.push_back(port_of(input));
  for (const Step& step : scope.steps) write(step, graph);
  for (Port output : scope.outputs) {
    if (output.port.name.empty()) {
      output.port.name = fmt::format("result{0}{1}{0}{2}", core::reserved, scope.number, graph.outputs.size());
    }
    graph.outputs.push_back(port_of(output));
    const std::string& source = entries[output.value].name;
    if (source != output.port.name) graph.nodes.push_back(core::link("Identity", source, output.port.name));
  }
  return graph;
}

core::onnx::Model Recording::model() const {
  require(open_scopes.size() == 1, "a network cannot be compiled while a branch or loop of it is being built");
  Scope network = open_scopes.front();
  require(!network.outputs.empty(), "the network has no output; name one with `output`");
  core::onnx::Model model{.label = "network"};
  for (const auto& [state, next] : next_of_state) {
    const std::string& name = entries[state].name;
    network.outputs.push_back({next, {.name = name + core::reserved}});
    model.metadata[std::string(core::state_prefix) + name] = network.outputs.back().port.name;
  }
  model.graph = graph_of(network);
  for (const Entry& entry : entries) {
    if (entry.constant) model.graph.initializers.emplace(entry.name, *entry.constant);
  }
  return model;
}

}  // namespace marquet
