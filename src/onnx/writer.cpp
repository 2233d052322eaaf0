#include "onnx/writer.hpp"

#include <algorithm>
#include <deque>
#include <protozero/pbf_writer.hpp>
#include <utility>

#include "base/carried_entries.hpp"
#include "base/context.hpp"
#include "onnx/package.hpp"
#include "onnx/type_codes.hpp"

namespace marquet::core::onnx {
namespace {

using protozero::pbf_writer;

// The first that has every element type but the 2- and 6-bit ones. Readers refuse a version newer than they know.
constexpr int ir_version = 11;

// Unlike protozero's nested writers, this also writes a message that is empty, as the shape of a scalar is.
template <class Fill>
void add_message(pbf_writer& parent, int field, const Fill& fill) {
  std::string bytes;
  pbf_writer message(bytes);
  fill(message);
  require(bytes.size() < size_t{1} << 31, "it is larger than the 2 GiB of an ONNX file; save it as a .marquet file");
  parent.add_message(field, bytes);
}

void add_entry(pbf_writer& parent, int field, std::string_view key, std::string_view value) {
  add_message(parent, field, [&](pbf_writer& entry) {
    entry.add_bytes(wire::entry::key, key.data(), key.size());
    entry.add_bytes(wire::entry::value, value.data(), value.size());
  });
}

std::string spaced(const Integers& counts) {
  std::string text;
  for (const int64_t count : counts) text += fmt::format("{} ", count);
  return text;
}

void write_type(pbf_writer& type, Port port) {
  if (port.is_optional || port.is_sequence) {
    const int field = std::exchange(port.is_optional, false) ? wire::type::optional : wire::type::sequence;
    if (field == wire::type::sequence) port.is_sequence = false;
    return add_message(type, field, [&](pbf_writer& container) {
      add_message(container, wire::container_type::element, [&](pbf_writer& element) { write_type(element, port); });
    });
  }
  add_message(type, wire::type::tensor, [&](pbf_writer& tensor) {
    tensor.add_int32(wire::container_type::element, code_of_type(port.type));
    if (!port.shape) return;
    add_message(tensor, wire::container_type::shape, [&](pbf_writer& shape) {
      for (const Dimension& dimension : *port.shape) {
        add_message(shape, wire::shape::dimension, [&](pbf_writer& entry) {
          if (dimension.extent >= 0) {
            entry.add_int64(wire::dimension::extent, dimension.extent);
          } else if (!dimension.symbol.empty()) {
            entry.add_string(wire::dimension::symbol, dimension.symbol);
          }
        });
      }
    });
  });
}

void add_port(pbf_writer& graph, int field, const Port& port) {
  add_message(graph, field, [&](pbf_writer& message) {
    message.add_string(wire::port::name, port.name);
    add_message(message, wire::port::type, [&](pbf_writer& type) { write_type(type, port); });
    if (port.arrangement == Arrangement()) return;
    add_entry(message, wire::port::metadata, wire::format_key, to_string(port.arrangement.format));
    add_entry(message, wire::port::metadata, wire::before_key, spaced(port.arrangement.before));
    add_entry(message, wire::port::metadata, wire::after_key, spaced(port.arrangement.after));
  });
}

void add_reals(pbf_writer& attribute, int field, std::span<const double> reals) {
  for (const double real : reals) attribute.add_float(field, static_cast<float>(real));
  if (std::ranges::any_of(reals, [](double real) { return static_cast<float>(real) != real; })) {
    attribute.add_packed_double(wire::exact_reals, reals.begin(), reals.end());
  }
}

class ModelWriter {
 public:
  explicit ModelWriter(bool keeps_weights_apart) : keeps_weights_apart_(keeps_weights_apart) {}

  std::string write(const Model& model) {
    std::string bytes;
    pbf_writer message(bytes);
    message.add_int64(wire::model::ir_version, ir_version);
    message.add_string(wire::model::producer_name, "marquet");
    add_message(message, wire::model::graph, [&](pbf_writer& graph) { write_graph(graph, model.graph); });
    for (const auto& import : opsets_) {
      add_message(message, wire::model::opset_import, [&](pbf_writer& opset) {
        opset.add_string(wire::opset::domain, import.first);
        opset.add_int64(wire::opset::version, import.second);
      });
    }
    for (const auto& [key, value] : model.metadata) add_entry(message, wire::model::metadata, key, value);
    return bytes;
  }

  const std::vector<std::string_view>& weights() const { return weights_; }

 private:
  // The elements as they lie in a file. Those narrower than a byte form one stream of bits, lowest first.
  std::string_view raw_data(const Array& array) {
    const int bits = bit_width(array.type);
    if (bits >= 8 || array.type == boolean) return {array.as<const char>(), array.bytes()};
    std::string& packed = packed_.emplace_back();
    unsigned window = 0;
    int held = 0;
    for (const uint8_t element : std::span(array.as<const uint8_t>(), array.size())) {
      window |= (element & ((1U << bits) - 1)) << held;
      for (held += bits; held >= 8; held -= 8, window >>= 8) packed += static_cast<char>(window);
    }
    if (held > 0) packed += static_cast<char>(window);
    return packed;
  }

  void add_tensor(pbf_writer& parent, int field, const std::string& name, const Array& array) {
    add_message(parent, field, [&](pbf_writer& tensor) {
      for (const int64_t extent : array.shape) tensor.add_int64(wire::tensor::extents, extent);
      tensor.add_int32(wire::tensor::type, code_of_type(array.type));
      tensor.add_string(wire::tensor::name, name);
      const std::string_view raw = raw_data(array);
      if (!keeps_weights_apart_ || raw.size() < 1024) {
        require(raw.size() < size_t{1} << 31, "tensor \"{}\" is too large for ONNX; save it as a .marquet file", name);
        return tensor.add_bytes(wire::tensor::raw, raw.data(), raw.size());
      }
      add_entry(tensor, wire::tensor::external, "location", "weights");
      add_entry(tensor, wire::tensor::external, "offset", std::to_string(weight_bytes_));
      add_entry(tensor, wire::tensor::external, "length", std::to_string(raw.size()));
      tensor.add_enum(wire::tensor::location, 1);
      weights_.push_back(raw);
      weight_bytes_ += raw.size();
    });
  }

  // Returns the attribute's kind.
  int write_value(pbf_writer& attribute, const Attribute& value) {
    if (const auto* integer = std::get_if<int64_t>(&value)) {
      attribute.add_int64(wire::attribute::integer, *integer);
      return wire::attribute_kind::integer;
    }
    if (const auto* real = std::get_if<double>(&value)) {
      add_reals(attribute, wire::attribute::real, {real, 1});
      return wire::attribute_kind::real;
    }
    if (const auto* text = std::get_if<std::string>(&value)) {
      attribute.add_string(wire::attribute::text, *text);
      return wire::attribute_kind::text;
    }
    if (const auto* integers = std::get_if<Integers>(&value)) {
      for (const int64_t integer : *integers) attribute.add_int64(wire::attribute::integers, integer);
      return wire::attribute_kind::integers;
    }
    if (const auto* reals = std::get_if<std::vector<double>>(&value)) {
      add_reals(attribute, wire::attribute::reals, *reals);
      return wire::attribute_kind::reals;
    }
    if (const auto* texts = std::get_if<std::vector<std::string>>(&value)) {
      for (const std::string& text : *texts) attribute.add_string(wire::attribute::texts, text);
      return wire::attribute_kind::texts;
    }
    if (const auto* array = std::get_if<Array>(&value)) {
      add_tensor(attribute, wire::attribute::tensor, "", *array);
      return wire::attribute_kind::tensor;
    }
    add_message(attribute, wire::attribute::graph,
                [&](pbf_writer& graph) { write_graph(graph, *std::get<std::shared_ptr<const Graph>>(value)); });
    return wire::attribute_kind::graph;
  }

  void write_node(pbf_writer& message, const Node& node) {
    for (const std::string& name : node.inputs) message.add_string(wire::node::input, name);
    for (const std::string& name : node.outputs) message.add_string(wire::node::output, name);
    message.add_string(wire::node::name, node.name);
    message.add_string(wire::node::op_type, node.op_type);
    if (!node.domain.empty()) message.add_string(wire::node::domain, node.domain);
    for (const auto& entry : node.attributes) {
      add_message(message, wire::node::attribute, [&](pbf_writer& attribute) {
        attribute.add_string(wire::attribute::name, entry.first);
        attribute.add_enum(wire::attribute::kind, write_value(attribute, entry.second));
      });
    }
    if (opsets_.emplace(node.domain, node.opset).first->second != node.opset) {
      message.add_int64(wire::own_opset, node.opset);
    }
  }

  void write_graph(pbf_writer& message, const Graph& graph) {
    for (const Node& node : graph.nodes) {
      add_message(message, wire::graph::node, [&](pbf_writer& entry) { write_node(entry, node); });
    }
    message.add_string(wire::graph::name, "graph");
    for (const auto& [name, array] : graph.initializers) add_tensor(message, wire::graph::initializer, name, array);
    for (const Port& port : graph.inputs) add_port(message, wire::graph::input, port);
    for (const Port& port : graph.outputs) add_port(message, wire::graph::output, port);
  }

  bool keeps_weights_apart_;
  std::map<std::string, int64_t> opsets_;
  std::deque<std::string> packed_;
  std::vector<std::string_view> weights_;
  size_t weight_bytes_ = 0;
};

}  // namespace

std::string serialize(const Model& model) {
  return with_context(model.label, [&] { return ModelWriter(false).write(model); });
}

void write_model(const Model& model, const std::filesystem::path& path) { write_atomically(path, serialize(model)); }

void write_package(const Model& model, const std::filesystem::path& path) {
  ModelWriter writer(true);
  const std::string message = with_context(model.label, [&] { return writer.write(model); });
  save_package(path, message, writer.weights(), model.compiled ? model.compiled->serialize() : "");
}

}  // namespace marquet::core::onnx
