#pragma once

#include "runtime/interpreter/execution.hpp"

// The two ends of a run: checking what the caller passes, and handing over the results.
namespace marquet::core::interpreter {

void fix_input(onnx::Graph& graph, std::string_view name, const Integers& shape);
// Puts inputs that have a default last, and fixes the extents that the options give.
void settle_inputs(onnx::Graph& graph, const InterpreterOptions& options);

// The ports that a model's metadata names as kept.
std::vector<KeptPorts> kept_ports(const onnx::Model& model);

// One input of a model.
class Entrance {
 public:
  // `symbols` numbers the names of dimensions across all inputs.
  Entrance(const onnx::Port& port, bool has_default, std::map<std::string, int>& symbols);

  // Throws if the datum does not fit the port.
  Content admit(const Datum& datum) const;
  // Notes the extents that a tensor gives to the port's named dimensions.
  void name_extents(const Datum& datum, std::map<std::string_view, int64_t>& extents) const;
  // What a kept input is before the first run: zeros, and empty along the axis that `extents` does not name.
  Held initial(const std::map<std::string_view, int64_t>& extents) const;
  // A tensor with no elements behind it, if every run will pass one of that type and shape.
  std::optional<Held> placeholder() const;

 private:
  Held admit(const DeviceArray& tensor) const;
  std::string expectation() const;

  onnx::Port port_;
  bool has_default_;
  std::shared_ptr<const Shape> pattern_;
  std::optional<Integers> fixed_shape_, flat_shape_;
};

// For each output, the caller's tensor if there is one that shares no memory with an input. Empty if there is none.
std::vector<const DeviceArray*> direct_destinations(std::span<const Datum> inputs, std::span<const Datum> outputs);

// Moves the results from the environment to the caller.
void deliver(const Compiler& compiler, Environment& environment, std::span<const Datum> inputs,
             std::span<Datum> outputs, std::span<const KeptPorts> kept, const RunOptions& options);

}  // namespace marquet::core::interpreter
