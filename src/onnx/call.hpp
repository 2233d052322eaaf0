#pragma once

#include <set>

#include "onnx/model.hpp"
#include "ops/builder.hpp"

namespace marquet::core::onnx {

// What a name in a model stands for while it is lowered: nothing (omitted, or an empty optional), a tensor, a sequence.
using Item = std::variant<std::monostate, Tensor, std::vector<Tensor>>;

// What a lowering has looked at.
struct Lookups {
  std::set<std::string, std::less<>> attributes;
  size_t inputs = 1;
};

// One node being lowered. Accessors throw if an input or attribute is missing or of the wrong kind.
struct Call {
  const Node& node;
  GraphBuilder& builder;
  std::vector<Item> inputs;
  std::vector<Item> outputs = {};
  Lookups* lookups = nullptr;           // Filled in, if it is set.
  std::optional<Tensor> measured = {};  // What the operator's `measure` gave, if that ran as a step of its own.

  int64_t opset() const { return node.opset; }
  bool has_input(size_t number) const;
  Tensor input(size_t number) const;
  std::optional<Tensor> optional_input(size_t number) const;
  std::vector<Tensor> all_inputs() const;
  const std::vector<Tensor>& sequence(size_t number) const;

  const Attribute* find(std::string_view attribute) const;
  bool has(std::string_view attribute) const;
  int64_t integer(std::string_view attribute, std::optional<int64_t> otherwise = {}) const;
  double real(std::string_view attribute, std::optional<double> otherwise = {}) const;
  std::string text(std::string_view attribute, std::optional<std::string> otherwise = {}) const;
  Integers integers(std::string_view attribute, std::optional<Integers> otherwise = {}) const;
  std::vector<double> reals(std::string_view attribute, std::optional<std::vector<double>> otherwise = {}) const;
  std::vector<std::string> texts(std::string_view attribute,
                                 std::optional<std::vector<std::string>> otherwise = {}) const;
  Array array(std::string_view attribute, std::optional<Array> otherwise = {}) const;
  // The position of a text attribute among the options.
  int choice(std::string_view attribute, const std::vector<std::string>& options,
             std::optional<std::string> otherwise = {}) const;

  bool wants_output(size_t number) const;
  // Sets the next output.
  void give(Item item) { outputs.push_back(std::move(item)); }
};

// Refuses an input or attribute that lowering the node never looked at, as when a name is misspelt.
void require_all_read(const Node& node, const Lookups& lookups);

// An operator has one of the two functions. `on_host` is for the few whose output sizes depend on data: it takes the
// node's inputs as arrays (nothing for an omitted one) and runs between two compiled segments.
struct Operator {
  std::function<void(Call&)> lower = {};
  std::function<std::vector<Array>(const Node&, std::span<const std::optional<Array>>)> on_host = {};
  // If the extents of its loops depend on its data: an operator that gives them, from the same node. They are then free
  // sizes, where otherwise each new input would be compiled in.
  std::shared_ptr<const Operator> measure = {};
};

// By "Conv" for the default domain, and "com.microsoft.Gelu" or "marquet.Border" for others. Control flow is not here.
using OperatorTable = std::map<std::string, Operator, std::less<>>;
const OperatorTable& operator_table();
const Operator* find_operator(const Node& node);

}  // namespace marquet::core::onnx
