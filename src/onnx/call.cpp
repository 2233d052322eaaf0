#include "onnx/call.hpp"

#include <algorithm>

#include "onnx/defined_operators.hpp"
#include "onnx/operators/operators.hpp"

namespace marquet::core::onnx {
namespace {

template <class T>
T read(const Attribute* attribute, std::string_view name, std::optional<T> otherwise, std::string_view kind) {
  if (attribute == nullptr) {
    if (!otherwise) fail("attribute \"{}\" is missing; it must be {}", name, kind);
    return std::move(*otherwise);
  }
  const T* value = std::get_if<T>(attribute);
  if (value == nullptr) fail("attribute \"{}\" must be {}", name, kind);
  return *value;
}

OperatorTable make_table() {
  OperatorTable table;
  add_attention_operators(table);
  add_convolution_operators(table);
  add_elementwise_operators(table);
  add_generator_operators(table);
  add_host_operators(table);
  add_image_operators(table);
  add_indexing_operators(table);
  add_marquet_operators(table);
  add_microsoft_attention_operators(table);
  add_normalization_operators(table);
  add_packing_operators(table);
  add_product_operators(table);
  add_quantized_operators(table);
  add_recurrent_operators(table);
  add_reduction_operators(table);
  add_sequence_operators(table);
  add_signal_operators(table);
  add_view_operators(table);
  return table;
}

}  // namespace

bool Call::has_input(size_t number) const {
  if (lookups != nullptr) lookups->inputs = std::max(lookups->inputs, number + 1);
  return number < inputs.size() && !std::holds_alternative<std::monostate>(inputs[number]);
}

Tensor Call::input(size_t number) const {
  require(has_input(number), "input {} is missing", number);
  require(std::holds_alternative<Tensor>(inputs[number]), "input {} must be a tensor, but is a sequence", number);
  return std::get<Tensor>(inputs[number]);
}

std::optional<Tensor> Call::optional_input(size_t number) const {
  return has_input(number) ? std::optional(input(number)) : std::nullopt;
}

std::vector<Tensor> Call::all_inputs() const {
  std::vector<Tensor> tensors{input(0)};
  while (tensors.size() < inputs.size()) tensors.push_back(input(tensors.size()));
  return tensors;
}

const std::vector<Tensor>& Call::sequence(size_t number) const {
  require(has_input(number), "input {} is missing", number);
  require(!std::holds_alternative<Tensor>(inputs[number]), "input {} must be a sequence, but is a tensor", number);
  return std::get<std::vector<Tensor>>(inputs[number]);
}

const Attribute* Call::find(std::string_view attribute) const {
  if (lookups != nullptr) lookups->attributes.emplace(attribute);
  const auto found = node.attributes.find(attribute);
  return found == node.attributes.end() ? nullptr : &found->second;
}

bool Call::has(std::string_view attribute) const { return find(attribute) != nullptr; }

int64_t Call::integer(std::string_view attribute, std::optional<int64_t> otherwise) const {
  return read(find(attribute), attribute, otherwise, "an integer");
}

double Call::real(std::string_view attribute, std::optional<double> otherwise) const {
  const Attribute* found = find(attribute);
  if (const auto* whole = std::get_if<int64_t>(found)) return static_cast<double>(*whole);
  return read(found, attribute, otherwise, "a number");
}

std::string Call::text(std::string_view attribute, std::optional<std::string> otherwise) const {
  return read(find(attribute), attribute, std::move(otherwise), "a string");
}

Integers Call::integers(std::string_view attribute, std::optional<Integers> otherwise) const {
  return read(find(attribute), attribute, std::move(otherwise), "a list of integers");
}

std::vector<double> Call::reals(std::string_view attribute, std::optional<std::vector<double>> otherwise) const {
  const Attribute* found = find(attribute);
  if (const auto* wholes = std::get_if<Integers>(found)) return {wholes->begin(), wholes->end()};
  return read(found, attribute, std::move(otherwise), "a list of numbers");
}

std::vector<std::string> Call::texts(std::string_view attribute,
                                     std::optional<std::vector<std::string>> otherwise) const {
  return read(find(attribute), attribute, std::move(otherwise), "a list of strings");
}

Array Call::array(std::string_view attribute, std::optional<Array> otherwise) const {
  return read(find(attribute), attribute, std::move(otherwise), "a tensor");
}

int Call::choice(std::string_view attribute, const std::vector<std::string>& options,
                 std::optional<std::string> otherwise) const {
  const std::string chosen = text(attribute, std::move(otherwise));
  const auto found = std::ranges::find(options, chosen);
  require(found != options.end(), "attribute \"{}\" is \"{}\", but must be one of {}", attribute, chosen, options);
  return static_cast<int>(found - options.begin());
}

bool Call::wants_output(size_t number) const { return number < node.outputs.size() && !node.outputs[number].empty(); }

void require_all_read(const Node& node, const Lookups& lookups) {
  const auto& read = lookups.attributes;
  require(node.inputs.size() <= lookups.inputs, "it has {} inputs, but takes at most {}; attributes are given by name",
          node.inputs.size(), lookups.inputs);
  // ONNX defines these, but they do not always bear on the result.
  static const std::set<std::string> idle{"momentum", "saturate", "stash_type", "storage_order"};
  for (const auto& [name, attribute] : node.attributes) {
    require(read.contains(name) || idle.contains(name), "it has no use for the attribute \"{}\"; this call reads {}",
            name, std::vector<std::string>(read.begin(), read.end()));
  }
}

const OperatorTable& operator_table() {
  static const OperatorTable table = make_table();
  return table;
}

const Operator* find_operator(const Node& node) {
  const std::string name = node.domain.empty() ? node.op_type : node.domain + "." + node.op_type;
  const auto found = operator_table().find(name);
  return found == operator_table().end() ? find_defined_operator(name) : &found->second;
}

}  // namespace marquet::core::onnx
