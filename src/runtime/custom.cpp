#include <algorithm>
#include <cctype>
#include <marquet/custom.hpp>

#include "onnx/defined_operators.hpp"
#include "runtime/objects.hpp"

namespace marquet {
namespace {

using core::require;

// The caller's code gets copies, which it may change or keep.
Memory copy_of(const core::Array& array) { return core::to_memory(core::to_array(core::to_memory(array))); }

Attributes attributes_of(const core::onnx::Node& node) {
  const auto converted = []<class T>(const T& held) -> Attribute {
    if constexpr (std::is_same_v<T, core::Array>) {
      return copy_of(held);
    } else if constexpr (std::is_constructible_v<Attribute, T>) {
      return held;
    } else {
      core::fail("a custom operator cannot have a graph as an attribute");
    }
  };
  Attributes attributes;
  for (const auto& [name, attribute] : node.attributes) attributes.emplace(name, std::visit(converted, attribute));
  return attributes;
}

void check(const CustomKernel& kernel) {
  const auto fits_name = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  require(!kernel.function.empty() && std::ranges::all_of(kernel.function, fits_name),
          "the kernel's function must be a C identifier, but is \"{}\"", kernel.function);
  require(kernel.groups >= 1 && kernel.groups <= INT32_MAX && kernel.threads >= 1,
          "a kernel needs 1 to {} groups of at least 1 thread, but has {} of {}", INT32_MAX, kernel.groups,
          kernel.threads);
  require(!kernel.outputs.empty(), "a kernel needs at least one output");
  for (const Layout& layout : kernel.outputs) {
    require(layout.is_plain() && core::element_count(layout.shape) > 0,
            "a kernel's outputs must be row-major and not empty, but one is {}", to_string(layout));
  }
}

void lower(core::onnx::Call& call, const KernelDescription& describe) {
  core::GraphBuilder& builder = call.builder;
  core::Custom custom;
  std::vector<Layout> layouts;
  for (const core::Tensor input : call.all_inputs()) {
    Layout& layout = layouts.emplace_back(Layout{input.type()});
    for (const core::Expr extent : input.shape()) layout.shape.push_back(builder.sizes().fix(extent));
    custom.inputs.push_back(builder.arrange(input, {}).value());
  }
  for (const auto& attribute : call.node.attributes) call.find(attribute.first);
  CustomKernel kernel = describe(layouts, attributes_of(call.node));
  check(kernel);

  for (const Layout& layout : kernel.outputs) {
    const core::Tensor output = builder.custom_output(layout.type, core::to_shape(layout.shape));
    custom.outputs.push_back(output.value());
    call.give(output);
  }
  custom.opencl_source = std::move(kernel.opencl_source);
  custom.cuda_source = std::move(kernel.cuda_source);
  custom.function = kernel.function;
  custom.threads = kernel.threads;
  custom.sizes = core::to_shape(kernel.sizes);
  builder.custom(std::move(custom), kernel.groups);
}

std::vector<core::Array> run(const HostFunction& function, const core::onnx::Node& node,
                             std::span<const std::optional<core::Array>> arrays) {
  std::vector<Memory> inputs;
  for (const std::optional<core::Array>& array : arrays) inputs.push_back(array ? copy_of(*array) : Memory());
  std::vector<core::Array> results;
  for (const Memory& result : function(inputs, attributes_of(node))) {
    require(result && !result.is_sequence(), "result {} of the host function is not a tensor", results.size());
    results.push_back(core::to_array(result));
  }
  return results;
}

}  // namespace

void define_kernel(const std::string& name, KernelDescription describe) {
  require(describe != nullptr, "the definition of \"{}\" is empty", name);
  core::onnx::define_operator(
      name, {.lower = [describe = std::move(describe)](core::onnx::Call& call) { lower(call, describe); }});
}

void define_host_function(const std::string& name, HostFunction function) {
  require(function != nullptr, "the definition of \"{}\" is empty", name);
  core::onnx::define_operator(name, {.on_host = [function = std::move(function)](const auto& node, auto arrays) {
                                return run(function, node, arrays);
                              }});
}

}  // namespace marquet
