#include "runtime/interpreter/ports.hpp"

#include <algorithm>

#include "base/context.hpp"
#include "onnx/limits.hpp"

namespace marquet::core::interpreter {
namespace {

std::string shape_text(const onnx::Port& port) {
  if (!port.shape) return "of any shape";
  std::vector<std::string> extents;
  for (const auto& [extent, symbol] : *port.shape) {
    extents.push_back(extent >= 0 ? std::to_string(extent) : symbol.empty() ? "?" : symbol);
  }
  return fmt::format("{}", extents);
}

bool fits(const onnx::Port& port, const Integers& shape) {
  if (!port.shape) return shape.size() <= onnx::limits::rank;
  return std::ranges::equal(*port.shape, shape, [](const onnx::Dimension& dimension, int64_t extent) {
    return dimension.extent < 0 || dimension.extent == extent;
  });
}

bool overlap(const DeviceArray& left, const DeviceArray& right) {
  const auto first = reinterpret_cast<uintptr_t>(left.memory.get());
  const auto second = reinterpret_cast<uintptr_t>(right.memory.get());
  if (left.device != right.device || first >= second + right.bytes() || second >= first + left.bytes()) return false;
  // A cl_mem is a handle, so its distance from another means nothing.
  return first == second || !left.device || !left.device->name().starts_with("opencl");
}

bool overlap(const DeviceArray& tensor, const Datum& datum) {
  if (const auto* other = std::get_if<DeviceArray>(&datum)) return overlap(tensor, *other);
  const auto* sequence = std::get_if<std::vector<DeviceArray>>(&datum);
  return sequence != nullptr &&
         std::ranges::any_of(*sequence, [&](const DeviceArray& other) { return overlap(tensor, other); });
}

// A result may be an input, a weight or another result, and the caller is free to change what it receives.
void make_private(DeviceArray& tensor, const std::shared_ptr<Device>& device) {
  if (tensor.memory.use_count() == 1 && tensor.device == device && tensor.room.axis < 0) return;
  tensor = tensor.copy_to(device);
}

size_t port_number(const std::vector<onnx::Port>& ports, std::string_view role, std::string_view name) {
  const auto found = std::ranges::find(ports, name, &onnx::Port::name);
  if (found != ports.end()) return found - ports.begin();
  std::string names;
  for (const onnx::Port& port : ports) names += fmt::format("{}\"{}\"", names.empty() ? "" : ", ", port.name);
  fail("there is no {} named \"{}\"; the model has {}", role, name, names.empty() ? "none" : names);
}

}  // namespace

void fix_input(onnx::Graph& graph, std::string_view name, const Integers& shape) {
  onnx::Port& port = graph.inputs[port_number(graph.inputs, "input", name)];
  require(fits(port, shape) && std::ranges::all_of(shape, [](int64_t extent) { return extent >= 0; }),
          "input \"{}\" has shape {}, so it cannot be fixed at {}", name, shape_text(port), shape);
  const std::vector<onnx::Dimension> declared = port.shape.value_or(std::vector<onnx::Dimension>(shape.size()));
  port.shape.emplace();
  for (size_t axis = 0; axis < shape.size(); ++axis) port.shape->push_back({shape[axis], declared[axis].symbol});
}

void settle_inputs(onnx::Graph& graph, const InterpreterOptions& options) {
  std::ranges::stable_partition(graph.inputs,
                                [&](const onnx::Port& port) { return !graph.initializers.contains(port.name); });
  for (const auto& [name, shape] : options.shapes) fix_input(graph, name, shape);
}

std::vector<KeptPorts> kept_ports(const onnx::Model& model) {
  std::vector<KeptPorts> kept;
  for (const auto& [key, name] : model.metadata) {
    if (!key.starts_with(state_prefix)) continue;
    const size_t output = port_number(model.graph.outputs, "output", name);
    require(std::ranges::count(kept, output, &KeptPorts::output) == 0, "output \"{}\" is kept for two inputs", name);
    kept.push_back({port_number(model.graph.inputs, "input", key.substr(state_prefix.size())), output});
  }
  return kept;
}

Entrance::Entrance(const onnx::Port& port, bool has_default, std::map<std::string, int>& symbols)
    : port_(port), has_default_(has_default) {
  if (port.shape) {
    Shape pattern;
    for (const auto& [extent, name] : *port.shape) {
      const int fresh = static_cast<int>(symbols.size());
      // A dimension with no name is like no other.
      const std::string key = name.empty() ? std::to_string(fresh) + '\0' : name;
      pattern.push_back(extent >= 0 ? extent : Expr::symbol(symbols.try_emplace(key, fresh).first->second));
    }
    if (std::ranges::all_of(pattern, &Expr::is_constant)) fixed_shape_ = evaluate(pattern, {});
    pattern_ = std::make_shared<const Shape>(std::move(pattern));
  }
  with_context("input \"" + port.name + "\"", [&] {
    if (fixed_shape_) element_count(*fixed_shape_);
    if (port.arrangement == Arrangement()) return;
    require(fixed_shape_.has_value(), "it has a format or padding, so its shape must be fixed, but is {}",
            shape_text(port));
    flat_shape_ = Integers{Layout::of(*pattern_, port.arrangement).size.constant()};
  });
}

std::string Entrance::expectation() const {
  if (flat_shape_) {
    return fmt::format("{} {}, the flat buffer of shape {} in format {}", port_.type, *flat_shape_, shape_text(port_),
                       port_.arrangement.format);
  }
  return fmt::format("{}{} {}", port_.is_sequence ? "a sequence of " : "", port_.type, shape_text(port_));
}

Held Entrance::admit(const DeviceArray& tensor) const {
  // Exporters often declare a sequence by the shape of one of its tensors.
  const bool shape_fits = flat_shape_ ? tensor.shape == *flat_shape_ : fits(port_, tensor.shape);
  if (tensor.type != port_.type || !(shape_fits || port_.is_sequence)) {
    fail("input \"{}\" has type {} and shape {}, but must be {}", port_.name, tensor.type, tensor.shape, expectation());
  }
  Held held{tensor, shape_fits ? pattern_ : nullptr};
  if (flat_shape_) held.shape = *fixed_shape_;
  return held;
}

Content Entrance::admit(const Datum& datum) const {
  const auto* tensor = std::get_if<DeviceArray>(&datum);
  const auto* sequence = std::get_if<std::vector<DeviceArray>>(&datum);
  if (tensor != nullptr && !port_.is_sequence) return admit(*tensor);
  if (sequence != nullptr && port_.is_sequence) {
    std::vector<Held> tensors;
    for (const DeviceArray& element : *sequence) tensors.push_back(admit(element));
    return tensors;
  }
  const std::string_view found = tensor != nullptr ? "one tensor" : sequence != nullptr ? "a sequence" : "missing";
  if (datum.index() != 0 || !(port_.is_optional || has_default_)) {
    fail("input \"{}\" is {}, but must be {}", port_.name, found, expectation());
  }
  return {};
}

void Entrance::name_extents(const Datum& datum, std::map<std::string_view, int64_t>& extents) const {
  const auto* tensor = std::get_if<DeviceArray>(&datum);
  if (tensor == nullptr || !port_.shape || port_.shape->size() != tensor->shape.size()) return;
  for (size_t axis = 0; axis < tensor->shape.size(); ++axis) {
    if (const std::string& name = (*port_.shape)[axis].symbol; !name.empty()) extents[name] = tensor->shape[axis];
  }
}

Held Entrance::initial(const std::map<std::string_view, int64_t>& extents) const {
  Integers shape;
  for (const auto& [extent, name] : port_.shape.value_or(std::vector<onnx::Dimension>())) {
    shape.push_back(extent >= 0 ? extent : extents.contains(name) ? extents.at(name) : 0);
  }
  require(port_.shape && !port_.is_sequence && std::ranges::count(shape, 0) <= 1,
          "input \"{}\" is kept, but the other inputs do not tell its first shape, {}; give it for the first run",
          port_.name, shape_text(port_));
  const Array zeros = Array::allocate(port_.type, flat_shape_.value_or(shape));
  std::fill_n(zeros.data.get(), zeros.bytes(), std::byte{});
  return admit(DeviceArray::of(zeros));
}

std::optional<Held> Entrance::placeholder() const {
  if (!fixed_shape_ || port_.is_sequence || port_.is_optional) return {};
  return Held{{port_.type, *fixed_shape_}, pattern_};
}

std::vector<const DeviceArray*> direct_destinations(std::span<const Datum> inputs, std::span<const Datum> outputs) {
  std::vector<const DeviceArray*> destinations;
  for (size_t number = 0; number < outputs.size(); ++number) {
    const auto* given = std::get_if<DeviceArray>(&outputs[number]);
    if (given == nullptr) continue;
    if (std::ranges::any_of(inputs, [&](const Datum& input) { return overlap(*given, input); })) continue;
    destinations.resize(outputs.size());
    destinations[number] = given;
  }
  return destinations;
}

void deliver(const Compiler& compiler, Environment& environment, std::span<const Datum> inputs,
             std::span<Datum> outputs, std::span<const KeptPorts> kept, const RunOptions& options) {
  const std::vector<int>& slots = compiler.main().outputs;
  std::vector<Content> results;
  results.reserve(slots.size());
  for (const int slot : slots) {
    // A name may be listed twice, and its slot then knows of the last.
    const bool is_last = compiler.slots()[slot].output == std::ssize(results);
    results.push_back(is_last ? environment.take(slot) : environment[slot]);
  }
  environment.clear();

  const std::shared_ptr<Device>& preferred = compiler.options().devices.front();
  const auto device = options.outputs_on_device && preferred->has_own_memory() ? preferred : nullptr;
  // A kept value stays where it is, provided that nothing else can reach it.
  std::vector<bool> stays(kept.empty() ? 0 : slots.size());
  for (const auto [input, output] : kept) {
    const auto* before = std::get_if<DeviceArray>(&inputs[input]);
    const auto* after = std::get_if<Held>(&results[output]);
    stays[output] =
        after != nullptr && (after->memory.use_count() == 1 || (before != nullptr && before->memory == after->memory));
  }
  // No result may share memory with the caller by the time that the first is copied there.
  for (size_t number = 0; number < slots.size(); ++number) {
    if (!stays.empty() && stays[number]) continue;
    const auto* given = std::get_if<DeviceArray>(&outputs[number]);
    const std::string& name = compiler.slots()[slots[number]].name;
    require(given == nullptr || kind_of(results[number]) == Kind::tensor,
            "output \"{}\" is not a tensor, so it cannot be written into one", name);
    for (Held& tensor : tensors_of(results[number])) {
      if (given != nullptr) check_destination(*given, tensor.type, tensor.shape, name);
      if (given == nullptr || given->memory != tensor.memory)
        make_private(tensor, given != nullptr ? tensor.device : device);
    }
  }
  for (size_t number = 0; number < slots.size(); ++number) {
    const std::span<Held> tensors = tensors_of(results[number]);
    if (const auto* given = std::get_if<DeviceArray>(&outputs[number])) {
      if (given->memory != tensors.front().memory) given->copy_from(tensors.front());
    } else if (kind_of(results[number]) == Kind::tensor) {
      outputs[number].emplace<DeviceArray>(std::move(tensors.front()));
    } else if (kind_of(results[number]) == Kind::sequence) {
      outputs[number].emplace<std::vector<DeviceArray>>(tensors.begin(), tensors.end());
    } else {
      outputs[number] = {};
    }
  }
}

}  // namespace marquet::core::interpreter
