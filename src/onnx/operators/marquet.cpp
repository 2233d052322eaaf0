#include "onnx/operators/marquet.hpp"

namespace marquet::core::onnx {

void add_marquet_operators(OperatorTable& table) {
  add_marquet_detection(table);
  add_marquet_layers(table);
  add_marquet_primitives(table);
  add_marquet_regions(table);
  add_marquet_sequences(table);
}

Type dtype_from(const Call& call, Type otherwise) {
  return call.has("dtype") ? parse_type(call.text("dtype")) : otherwise;
}

int64_t positive_from(const Call& call, std::string_view attribute, std::optional<int64_t> otherwise) {
  const int64_t number = call.integer(attribute, otherwise);
  require(number > 0, "attribute \"{}\" must be positive, but is {}", attribute, number);
  return number;
}

Tensor lower_as(std::string_view name, const Call& call, std::vector<Item> inputs) {
  Call other{call.node, call.builder, std::move(inputs), {}, call.lookups, call.measured};
  operator_table().at(std::string(name)).lower(other);
  return std::get<Tensor>(other.outputs.front());
}

Tensor with_shape(Tensor x, const Shape& shape, std::string_view what) {
  require_shape(x, shape, what);
  return x;
}

}  // namespace marquet::core::onnx
