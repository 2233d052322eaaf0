// The calls that python/marquet/custom.py is written on.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.hpp"

namespace marquet::python {
namespace {

using namespace nb::literals;

nb::dict to_dict(const Attributes& attributes) {
  const auto converted = []<class T>(const T& held) {
    if constexpr (std::is_same_v<T, Memory>) {
      return to_python(held);
    } else {
      return nb::cast(held);
    }
  };
  nb::dict settings;
  for (const auto& [name, attribute] : attributes) settings[to_text(name)] = std::visit(converted, attribute.held);
  return settings;
}

// These two hold the function by a handle, which any thread may copy. `kept` owns it.
KernelDescription to_description(nb::handle function) {
  return [function, kept = keep_alive(nb::borrow(function))](const auto& inputs, const Attributes& attributes) {
    const nb::gil_scoped_acquire locked;
    return nb::cast<CustomKernel>(function(nb::cast(inputs, nb::rv_policy::copy), to_dict(attributes)));
  };
}

HostFunction to_host_function(nb::handle function) {
  return [function, kept = keep_alive(nb::borrow(function))](const auto& inputs, const Attributes& attributes) {
    const nb::gil_scoped_acquire locked;
    nb::list arrays;
    for (const Memory& input : inputs) arrays.append(to_python(input));
    std::vector<Memory> results;
    for (const nb::handle result : function(arrays, to_dict(attributes))) results.push_back(to_memory(result));
    return results;
  };
}

}  // namespace

void bind_custom(nb::module_& module) {
  nb::class_<CustomKernel>(module, "Kernel", "A GPU kernel for particular input shapes.")
      .def(nb::init<std::vector<Layout>, std::string, std::string, std::string, int64_t, int, Integers>(), "outputs"_a,
           "function"_a, nb::kw_only(), "opencl"_a = "", "cuda"_a = "", "groups"_a = 1, "threads"_a = 1,
           "sizes"_a = Integers());
  module.def("define_kernel",
             [](const std::string& name, nb::handle function) { define_kernel(name, to_description(function)); });
  module.def("define_host_function", [](const std::string& name, nb::handle function) {
    define_host_function(name, to_host_function(function));
  });
}

}  // namespace marquet::python
