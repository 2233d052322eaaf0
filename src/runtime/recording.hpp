#pragma once

#include <marquet/builder.hpp>
#include <set>

#include "onnx/call.hpp"

// What a public Builder has been told. Values are numbered, and get their names only when the model is written out,
// so that the caller may name one at any time.
struct marquet::Value::Recording {
  static constexpr int omitted = -1;

  struct Entry {
    core::Tensor tensor;  // In `scratch`, which exists to check each call and to know shapes, and is never run.
    std::string name;
    int scope;
    std::optional<core::Array> constant = {};
    std::optional<core::Arrangement> forced = {};
    int codes = omitted;  // Of a quantized value, which is itself their real numbers.
  };
  struct Scope;
  struct Step {
    core::onnx::Node node;  // Without its names.
    std::vector<int> inputs, outputs;
    std::map<std::string, Scope> bodies = {};
  };
  struct Port {
    int value;
    core::onnx::Port port = {};  // If it has no name, it takes the value's.
  };
  // The network itself, a branch or a loop's body.
  struct Scope {
    int number = 0;
    std::vector<Step> steps = {};
    std::vector<Port> inputs = {}, outputs = {};
  };

  // Checks and records a call of an operator.
  std::vector<int> call(core::onnx::Node node, const std::vector<int>& inputs, int outputs);
  int add_constant(const core::Array& array);
  // A value that no operator's lowering gives: an input, or a result of control flow or of the host.
  int add_unknown(std::string_view kind, Type type, core::Shape shape);
  // A size that only a run can tell. One name gives one size.
  core::Expr unknown_size(int64_t example, const std::string& symbol = {});
  // Records what `fill` does in a scope of its own.
  Scope nested(const std::function<void()>& fill);

  // Reserves a name, which must be new.
  void claim(const std::string& name);
  void rename(int value, const std::string& name);
  // The codes of a quantized value, and otherwise the value.
  int stored(int value) const { return entries[value].codes == omitted ? value : entries[value].codes; }

  core::onnx::Model model() const;

  core::GraphBuilder scratch;
  std::vector<Entry> entries;
  std::vector<Scope> open_scopes = {Scope{}};
  std::map<int, int> next_of_state;

 private:
  int add_entry(std::string_view kind, core::Tensor tensor);
  std::vector<core::Tensor> results_of(core::onnx::Call& call);
  core::onnx::Graph graph_of(const Scope& scope) const;
  void write(const Step& step, core::onnx::Graph& graph) const;

  std::set<std::string, std::less<>> claimed_;
  std::map<std::string, core::Expr> symbols_;
  int scope_count_ = 1;
};

namespace marquet::core {

// A node of the operator that Builder::op knows by this name.
onnx::Node node_named(std::string_view name);

}  // namespace marquet::core
