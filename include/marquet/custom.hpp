#pragma once

#include <marquet/builder.hpp>

// Operators of the caller's own. A name is a domain and an operator type, as in "com.example.Swish". ONNX nodes of
// that domain and type then run it, and so does Builder::op. A definition holds for the whole process; defining a name
// again affects only the models loaded afterwards.
namespace marquet {

/// A GPU kernel for particular input shapes. Its parameters are a pointer for each input, a pointer for each output,
/// and a 64-bit integer for each of `sizes`. All tensors are row-major, and it must write every output element.
struct CustomKernel {
  std::vector<Layout> outputs;
  std::string function;  ///< The name of the kernel in either source.
  /// Either may be empty. Its devices then leave the node to the next one in the engine's list.
  std::string opencl_source = {}, cuda_source = {};
  std::int64_t groups = 1;  ///< Work-groups or blocks, along one axis.
  int threads = 1;          ///< In each.
  Integers sizes = {};
};

/// `describe` is called as a node is compiled: once or more for each set of input shapes.
using KernelDescription = std::function<CustomKernel(const std::vector<Layout>& inputs, const Attributes& attributes)>;
MARQUET_API void define_kernel(const std::string& name, KernelDescription describe);

/// Runs on the host at each run, between the compiled stretches of a model, and perhaps on several threads at once. An
/// omitted input holds nothing. Builder::op calls it once on made-up data, to learn the types and ranks of its results.
using HostFunction =
    std::function<std::vector<Memory>(const std::vector<Memory>& inputs, const Attributes& attributes)>;
MARQUET_API void define_host_function(const std::string& name, HostFunction function);

}  // namespace marquet
