// Compares a device with the reference, and finds the node at which they part.

#include <algorithm>
#include <cmath>
#include <marquet/tools.hpp>
#include <set>

#include "base/log.hpp"
#include "onnx/reader.hpp"
#include "runtime/objects.hpp"
#include "runtime/stored_options.hpp"

namespace marquet {
namespace {

using core::onnx::Model;
using Names = std::set<std::string>;

// Infinite if the two differ in kind or shape, or if only one of them has a number at some position.
double relative_error(const Memory& found, const Memory& expected) {
  if (!found || !expected) return !found && !expected ? 0 : INFINITY;
  if (expected.is_sequence()) {
    if (found.items().size() != expected.items().size()) return INFINITY;
    double worst = 0;
    for (size_t n = 0; n < found.items().size(); ++n) {
      worst = std::max(worst, relative_error(found.items()[n], expected.items()[n]));
    }
    return worst;
  }
  if (found.layout() != expected.layout()) return INFINITY;
  const std::vector<double> left = values_of(found);
  const std::vector<double> right = values_of(expected);
  long double distance = 0;
  long double length = 0;
  for (size_t n = 0; n < left.size(); ++n) {
    if (std::isfinite(left[n]) && std::isfinite(right[n])) {
      distance += std::pow(static_cast<long double>(left[n]) - right[n], 2);
      length += std::pow(static_cast<long double>(right[n]), 2);
    } else if (left[n] != right[n] && !(std::isnan(left[n]) && std::isnan(right[n]))) {
      return INFINITY;
    }
  }
  return distance == 0 ? 0 : static_cast<double>(std::sqrt(distance / length));
}

// Each narrow rounding may fall on the other side of a tie, so the narrowest type in use sets the tolerance.
double default_tolerance(const Model& model, const Options& options) {
  const Precision precision = core::with_stored_options(model, options).precision;
  std::set<Type> types;
  for (const auto& [name, array] : model.graph.initializers) types.insert(array.type);
  for (const core::onnx::Port& port : model.graph.inputs) types.insert(port.type);
  for (const core::onnx::Port& port : model.graph.outputs) types.insert(port.type);
  const bool quantizes = std::ranges::any_of(model.graph.nodes, [](const core::onnx::Node& node) {
    return node.op_type.ends_with("QuantizeLinear") || node.op_type.starts_with("QLinear");
  });
  if (precision == Precision::bf16 || types.contains(bf16) || quantizes) return 0.2;
  return precision == Precision::fp16 || types.contains(f16) ? 0.05 : 1e-3;
}

// The values that the first `count` nodes write.
Names written_by(const Model& model, size_t count) {
  Names names;
  for (const core::onnx::Node& node : std::span(model.graph.nodes).first(count)) {
    names.insert(node.outputs.begin(), node.outputs.end());
  }
  names.erase("");
  return names;
}

// Those of them that are still needed afterwards. Exposing no others leaves the earlier fusion as it was.
Names frontier(const Model& model, size_t count) {
  Names needed;
  Names consumed;
  for (const core::onnx::Port& port : model.graph.outputs) needed.insert(port.name);
  for (size_t n = 0; n < model.graph.nodes.size(); ++n) {
    const std::vector<std::string>& inputs = model.graph.nodes[n].inputs;
    (n < count ? consumed : needed).insert(inputs.begin(), inputs.end());
  }
  Names names = written_by(model, count);
  std::erase_if(names, [&](const std::string& name) { return consumed.contains(name) && !needed.contains(name); });
  return names;
}

// The first `count` nodes, with the given values as outputs.
Model prefix(Model model, size_t count, const Names& outputs) {
  model.graph.nodes.resize(count);
  model.graph.outputs.clear();
  for (const std::string& name : outputs) model.graph.outputs.push_back({.name = name});
  std::erase_if(model.metadata, [](const auto& entry) { return entry.first.starts_with(core::state_prefix); });
  return model;
}

struct Runner {
  const Engine& engine;
  const Options& options;
  const NamedMemory& inputs;

  NamedMemory operator()(Model model) const {
    return core::make_program(engine, std::move(model), options).run(inputs).outputs();
  }
};

// What is wrong with the results of a part of the model. Empty if nothing is.
std::string finding_in(Model part, const Runner& run, const NamedMemory& expected, double tolerance) {
  try {
    for (const auto& [name, found] : run(std::move(part))) {
      const double error = relative_error(found, expected.at(name));
      if (error > tolerance) return fmt::format("\"{}\" has a relative error of {:.2g}", name, error);
    }
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace

Verification verify(const Engine& engine, const std::string& path, const NamedMemory& inputs, const Options& options,
                    double tolerance) {
  core::require(tolerance >= 0, "the tolerance must not be negative, but is {}", tolerance);
  const Model model = core::onnx::read_model(path);
  const std::vector<core::onnx::Node>& nodes = model.graph.nodes;
  const Engine reference("reference");
  const Options plain{.shapes = options.shapes, .memory_limit = options.memory_limit};
  const Runner on_reference{reference, plain, inputs};
  const Runner on_device{engine, options, inputs};

  core::report_progress("running the reference");
  const NamedMemory expected = on_reference(model);
  Verification result{.tolerance = tolerance > 0 ? tolerance : default_tolerance(model, options)};
  try {
    for (const auto& [name, found] : on_device(model)) {
      result.outputs.push_back({name, relative_error(found, expected.at(name))});
      if (result.outputs.back().error > result.tolerance) result.passed = false;
    }
  } catch (const Error& error) {
    result.passed = false;
    result.finding = error.what();
  }
  if (result.passed || nodes.empty()) return result;

  const NamedMemory intermediates = on_reference(prefix(model, nodes.size(), written_by(model, nodes.size())));
  size_t agrees = 0;  // Counts of leading nodes.
  size_t differs = nodes.size();
  const auto finding_after = [&](size_t count) {
    core::report_progress(fmt::format("searching nodes {} to {}", agrees + 1, differs));
    return finding_in(prefix(model, count, frontier(model, count)), on_device, intermediates, result.tolerance);
  };
  while (differs - agrees > 1) {
    const size_t middle = (agrees + differs) / 2;
    (finding_after(middle).empty() ? agrees : differs) = middle;
  }
  const core::onnx::Node& node = nodes[differs - 1];
  result.node = node.name.empty() ? fmt::format("#{}", differs - 1) : node.name;
  result.op_type = node.op_type;
  if (std::string finding = finding_after(differs); !finding.empty()) result.finding = std::move(finding);
  return result;
}

}  // namespace marquet
