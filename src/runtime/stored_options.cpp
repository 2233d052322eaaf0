#include "runtime/stored_options.hpp"

#include "base/context.hpp"
#include "runtime/interpreter/ports.hpp"

namespace marquet::core {
namespace {

constexpr const char* precision_key = "marquet.precision";
constexpr const char* tune_key = "marquet.tune";

}  // namespace

void store_options(onnx::Model& model, const Options& options) {
  for (const auto& [input, output] : options.keep) model.metadata[std::string(state_prefix) + input] = output;
  with_context(model.label, [&] {
    for (const auto& [name, shape] : options.shapes) interpreter::fix_input(model.graph, name, shape);
  });
  if (options.precision != Precision::model) {
    model.metadata[precision_key] = options.precision == Precision::fp16 ? "fp16" : "bf16";
  }
  if (options.tune) model.metadata[tune_key] = "1";
}

Options with_stored_options(const onnx::Model& model, Options options) {
  const auto precision = model.metadata.find(precision_key);
  if (options.precision == Precision::model && precision != model.metadata.end()) {
    options.precision = with_context(model.label, [&] { return precision_from_name(precision->second); });
  }
  options.tune |= model.metadata.contains(tune_key);
  return options;
}

}  // namespace marquet::core
