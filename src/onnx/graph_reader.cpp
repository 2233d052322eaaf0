#include "onnx/graph_reader.hpp"

#include <cstring>
#include <set>
#include <sstream>
#include <unordered_map>

#include "base/context.hpp"
#include "onnx/limits.hpp"
#include "onnx/order.hpp"
#include "onnx/type_codes.hpp"

namespace marquet::core::onnx {
namespace {

using wire::Message;
using Opsets = std::map<std::string, int64_t>;

std::string read_domain(Message message, int field) {
  const std::string_view domain = message.bytes(field);
  return std::string(domain == "ai.onnx" ? "" : domain);
}

Opsets read_opsets(Message owner, int field, Opsets opsets = {}) {
  for (const std::string_view entry : owner.all(field)) {
    opsets[read_domain(Message(entry), wire::opset::domain)] = Message(entry).integer(wire::opset::version);
  }
  if (const auto found = opsets.find(""); found != opsets.end()) {
    require(found->second >= 1 && found->second <= limits::newest_opset,
            "it uses opset {}, and Marquet knows those up to {}; export it with an older opset", found->second,
            limits::newest_opset);
  }
  return opsets;
}

std::vector<Dimension> read_dimensions(Message shape) {
  std::vector<Dimension> dimensions;
  for (const std::string_view entry : shape.all(wire::shape::dimension)) {
    require(dimensions.size() < limits::rank, "its rank is above the limit of {}", limits::rank);
    const Message dimension(entry);
    const int64_t extent = dimension.has(wire::dimension::extent) ? dimension.integer(wire::dimension::extent) : -1;
    dimensions.push_back({std::max<int64_t>(extent, -1), dimension.text(wire::dimension::symbol)});
  }
  return dimensions;
}

void read_type(Message type, Port& port) {
  const auto unwrap = [&](int field) {
    const bool is_wrapped = type.has(field);
    if (is_wrapped) type = type.message(field).message(wire::container_type::element);
    return is_wrapped;
  };
  port.is_optional = unwrap(wire::type::optional);
  port.is_sequence = unwrap(wire::type::sequence);
  require(!type.has(wire::type::map), "it holds maps, which belong to ai.onnx.ml and are not supported");
  require(type.has(wire::type::tensor), "only dense tensors, sequences of them and optionals of those are supported");
  const Message tensor = type.message(wire::type::tensor);
  if (const int64_t code = tensor.integer(wire::container_type::element); code != 0) port.type = type_of_code(code);
  if (tensor.has(wire::container_type::shape))
    port.shape = read_dimensions(tensor.message(wire::container_type::shape));
}

Integers parse_counts(const std::string& text) {
  Integers counts;
  std::istringstream words(text);
  for (std::string word; words >> word;) counts.push_back(wire::parse_count(word));
  return counts;
}

Arrangement read_arrangement(Message port) {
  Arrangement arrangement;
  for (const std::string_view entry : port.all(wire::port::metadata)) {
    const std::string key = Message(entry).text(wire::entry::key), value = Message(entry).text(wire::entry::value);
    if (key == wire::format_key) arrangement.format = parse_format(value);
    if (key == wire::before_key) arrangement.before = parse_counts(value);
    if (key == wire::after_key) arrangement.after = parse_counts(value);
  }
  return arrangement;
}

std::vector<double> read_reals(Message attribute, int field) {
  const bool is_exact = attribute.has(wire::exact_reals);
  const Type type = is_exact ? f64 : f32;
  const std::string bytes = attribute.fixed(is_exact ? wire::exact_reals : field, size_of(type));
  const Array array = Array::allocate(type, {static_cast<int64_t>(bytes.size() / size_of(type))});
  std::memcpy(array.data.get(), bytes.data(), bytes.size());
  return array.reals();
}

std::set<std::string_view> gathered_names(Message graph) {
  std::set<std::string_view> names;
  for (const std::string_view node : graph.all(wire::graph::node)) {
    if (Message(node).bytes(wire::node::op_type) != "Gather") continue;
    if (const auto inputs = Message(node).all(wire::node::input); !inputs.empty()) names.insert(inputs.front());
  }
  return names;
}

// Where nodes are being read: in the model itself, or in the body of one call of a function.
struct Scope {
  // An attribute of a call is read afresh, in the caller's scope, wherever the body refers to it.
  struct Argument {
    std::string_view attribute;
    const Scope* scope;
  };

  Opsets opsets;
  std::string node_prefix = {}, value_suffix = {};
  std::unordered_map<std::string_view, std::string> parameters = {};
  std::map<std::string_view, Argument> arguments = {};
};

class GraphReader {
 public:
  GraphReader(Message model, TensorReader& tensors) : tensors_(tensors) {
    for (const std::string_view entry : model.all(wire::model::function)) {
      const Message function(entry);
      functions_.emplace(FunctionKey{read_domain(function, wire::function::domain), function.text(wire::function::name),
                                     function.text(wire::function::overload)},
                         entry);
    }
  }

  Graph read_graph(Message message, const Scope& scope, int depth) {
    Graph graph;
    const auto add_initializer = [&](Message named, const auto& read) {
      const std::string name = value_name(named.bytes(wire::tensor::name), scope);
      with_context("initializer \"" + name + "\"",
                   [&] { require(graph.initializers.emplace(name, read()).second, "it is defined twice"); });
    };
    const std::set<std::string_view> tables = gathered_names(message);
    for (const std::string_view entry : message.all(wire::graph::initializer)) {
      const Message tensor(entry);
      add_initializer(tensor,
                      [&] { return tensors_.weights(tensor, tables.contains(tensor.bytes(wire::tensor::name))); });
    }
    tensors_.fill_weights();
    for (const std::string_view entry : message.all(wire::graph::sparse)) {
      add_initializer(Message(entry).message(wire::sparse::values), [&] { return tensors_.sparse(Message(entry)); });
    }
    for (const std::string_view entry : message.all(wire::graph::input)) {
      graph.inputs.push_back(read_port(Message(entry), "input", scope));
    }
    for (const std::string_view entry : message.all(wire::graph::output)) {
      graph.outputs.push_back(read_port(Message(entry), "output", scope));
    }
    for (const std::string_view entry : message.all(wire::graph::node)) read_node(entry, scope, depth, graph.nodes);
    sort_nodes(graph);
    return graph;
  }

 private:
  using FunctionKey = std::array<std::string, 3>;  // Domain, name and overload.

  std::string value_name(std::string_view name, const Scope& scope) {
    const auto parameter = scope.parameters.find(name);
    std::string result = parameter != scope.parameters.end() ? parameter->second
                         : name.empty()                      ? ""
                                                             : std::string(name) + scope.value_suffix;
    tensors_.charge(sizeof result + result.size());
    return result;
  }

  Port read_port(Message message, std::string_view role, const Scope& scope) {
    Port port{value_name(message.bytes(wire::port::name), scope)};
    with_context(fmt::format("{} \"{}\"", role, port.name), [&] {
      tensors_.charge(sizeof port);
      if (!message.bytes(wire::port::type).empty()) read_type(message.message(wire::port::type), port);
      port.arrangement = read_arrangement(message);
    });
    return port;
  }

  // Gives nothing for an argument that the caller left out, and for the kinds that no operator needs.
  std::optional<Attribute> read_attribute(std::string_view bytes, const Scope& scope, int depth) {
    require(depth <= limits::nesting, "subgraphs and function calls are nested deeper than the limit of {}",
            limits::nesting);
    const Message attribute(bytes);
    if (const std::string_view name = attribute.bytes(wire::attribute::reference); !name.empty()) {
      const auto found = scope.arguments.find(name);
      if (found == scope.arguments.end()) return {};
      tensors_.charge(found->second.attribute.size());
      return read_attribute(found->second.attribute, *found->second.scope, depth + 1);
    }
    switch (attribute.integer(wire::attribute::kind)) {
      case wire::attribute_kind::real: {
        const std::vector<double> reals = read_reals(attribute, wire::attribute::real);
        return reals.empty() ? 0.0 : reals.back();
      }
      case wire::attribute_kind::integer:
        return attribute.integer(wire::attribute::integer);
      case wire::attribute_kind::text:
        return attribute.text(wire::attribute::text);
      case wire::attribute_kind::tensor:
        return tensors_.dense(attribute.message(wire::attribute::tensor));
      case wire::attribute_kind::sparse:
        return tensors_.sparse(attribute.message(wire::attribute::sparse));
      case wire::attribute_kind::graph:
        return std::make_shared<const Graph>(read_graph(attribute.message(wire::attribute::graph), scope, depth + 1));
      case wire::attribute_kind::reals:
        return read_reals(attribute, wire::attribute::reals);
      case wire::attribute_kind::integers:
        return attribute.integers(wire::attribute::integers);
      case wire::attribute_kind::texts: {
        const auto texts = attribute.all(wire::attribute::texts);
        return std::vector<std::string>(texts.begin(), texts.end());
      }
      case 0:
        fail("attribute \"{}\" does not say what type it has", attribute.bytes(wire::attribute::name));
      default:
        return {};
    }
  }

  void read_node(std::string_view bytes, const Scope& scope, int depth, std::vector<Node>& nodes) {
    require(++node_count_ <= limits::nodes, "the model has more nodes than the limit of {}", limits::nodes);
    const Message message(bytes);
    Node node{.name = message.text(wire::node::name),
              .domain = read_domain(message, wire::node::domain),
              .op_type = message.text(wire::node::op_type)};
    if (!node.name.empty()) node.name.insert(0, scope.node_prefix);
    tensors_.charge(node.name.size());
    for (const auto name : message.all(wire::node::input)) node.inputs.push_back(value_name(name, scope));
    for (const auto name : message.all(wire::node::output)) node.outputs.push_back(value_name(name, scope));

    const auto function = functions_.find({node.domain, node.op_type, message.text(wire::node::overload)});
    if (function != functions_.end()) return expand(node, message, function->second, scope, depth + 1, nodes);

    const auto opset = scope.opsets.find(node.domain);
    node.opset = opset == scope.opsets.end() ? 1 : opset->second;
    if (message.has(wire::own_opset)) node.opset = message.integer(wire::own_opset);
    try {
      require(opset != scope.opsets.end() || !node.domain.empty(),
              "the model names no opset for it, so the file may be truncated");
      for (const std::string_view attribute : message.all(wire::node::attribute)) {
        if (auto value = read_attribute(attribute, scope, depth)) {
          node.attributes.insert_or_assign(Message(attribute).text(wire::attribute::name), std::move(*value));
        }
      }
    } catch (const Error& error) {
      // Naming every enclosing node would bury the reason.
      if (depth > 1) throw;
      fail("{}: {}", describe(node), error.what());
    }
    nodes.push_back(std::move(node));
  }

  // Reads the function's body as if it stood in place of the call.
  void expand(const Node& call, Message call_message, std::string_view function_bytes, const Scope& caller, int depth,
              std::vector<Node>& nodes) {
    require(depth <= limits::nesting, "function \"{}\" is recursive, or nested deeper than the limit of {}",
            call.op_type, limits::nesting);
    tensors_.charge(function_bytes.size());
    const Message function(function_bytes);
    Scope scope{.opsets = read_opsets(function, wire::function::opset_import),
                .node_prefix = display_name(call) + "/",
                .value_suffix = fmt::format(" (call {})", node_count_)};
    if (const auto outer = caller.opsets.find(""); outer != caller.opsets.end()) scope.opsets.insert(*outer);

    const auto bind = [&](const std::vector<std::string_view>& attributes, const Scope* where) {
      for (const std::string_view attribute : attributes) {
        // An argument that the caller's own caller left out is left out here too, so that the default applies.
        const std::string_view reference = Message(attribute).bytes(wire::attribute::reference);
        if (!reference.empty() && !where->arguments.contains(reference)) continue;
        scope.arguments[Message(attribute).bytes(wire::attribute::name)] = {attribute, where};
      }
    };
    bind(function.all(wire::function::default_attribute), &scope);
    bind(call_message.all(wire::node::attribute), &caller);

    const auto inputs = function.all(wire::function::input), outputs = function.all(wire::function::output);
    require(call.inputs.size() <= inputs.size() && call.outputs.size() <= outputs.size(),
            "node \"{}\" has {} inputs and {} outputs, but function \"{}\" has {} and {}", display_name(call),
            call.inputs.size(), call.outputs.size(), call.op_type, inputs.size(), outputs.size());
    for (size_t number = 0; number < inputs.size(); ++number) {
      scope.parameters[inputs[number]] = number < call.inputs.size() ? call.inputs[number] : "";
    }
    for (size_t number = 0; number < call.outputs.size(); ++number) {
      const std::string& name = call.outputs[number];
      if (name.empty() || scope.parameters.emplace(outputs[number], name).second) continue;
      // The function returns one of its inputs, or one value twice.
      nodes.push_back({.op_type = "Identity",
                       .inputs = {value_name(outputs[number], scope)},
                       .outputs = {name},
                       .opset = limits::newest_opset});
      ++node_count_;
    }
    for (const std::string_view entry : function.all(wire::function::node)) read_node(entry, scope, depth, nodes);
  }

  TensorReader& tensors_;
  std::map<FunctionKey, std::string_view> functions_;
  int64_t node_count_ = 0;
};

}  // namespace

Graph read_main_graph(Message model, TensorReader& tensors) {
  require(model.has(wire::model::graph), "the file holds no graph: it is truncated, or is not an ONNX model");
  const Scope scope{.opsets = read_opsets(model, wire::model::opset_import)};
  Graph graph = GraphReader(model, tensors).read_graph(model.message(wire::model::graph), scope, 0);
  // Before version 4 every initializer had to be listed as an input, so listing one did not offer it to callers.
  if (model.integer(wire::model::ir_version) < 4) {
    std::erase_if(graph.inputs, [&](const Port& port) { return graph.initializers.contains(port.name); });
  }
  return graph;
}

}  // namespace marquet::core::onnx
