// The calls that python/marquet/builder.py is written on.
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <marquet/builder.hpp>
#include <marquet/engine.hpp>

#include "bindings.hpp"

namespace marquet::python {
namespace {

using Input = std::optional<std::variant<Value, int64_t, double, Integers>>;
using Setting = std::variant<int64_t, double, std::string, Integers, std::vector<double>, std::vector<std::string>>;

Argument argument_of(const Input& input) {
  return input ? std::visit([](const auto& held) { return Argument(held); }, *input) : Argument();
}

Attribute attribute_of(nb::handle object) {
  Setting setting;
  if (!nb::try_cast(object, setting, false)) return to_memory(object);
  return std::visit([](const auto& held) { return Attribute(held); }, setting);
}

Values call(Builder& builder, std::string_view name, const std::vector<Input>& inputs, const nb::dict& settings,
            int outputs) {
  Arguments arguments;
  for (const Input& input : inputs) arguments.push_back(argument_of(input));
  Attributes attributes;
  for (const auto [key, setting] : settings) attributes.emplace(nb::cast<std::string>(key), attribute_of(setting));
  return builder.op(name, arguments, attributes, outputs);
}

void bind_value(nb::module_& module) {
  nb::class_<Quantization>(module, "Quantization").def(nb::init<std::vector<float>, Integers, int64_t>());
  nb::class_<Value>(module, "Value")
      .def_prop_ro("dtype", [](const Value& value) { return type_name(value.type()); })
      .def_prop_ro("shape", &Value::shape)
      .def_prop_ro("name", &Value::name)
      .def("named", &Value::named)
      .def("stored_as", [](const Value& value, std::string_view format, const Integers& before,
                           const Integers& after) { return value.stored_as(format_from_name(format), before, after); })
      .def("with_quantization", &Value::with_quantization)
      .def("quantized", [](const Value& value, std::string_view type,
                           const Quantization& meaning) { return value.quantized(type_from_name(type), meaning); })
      .def("codes", &Value::codes);
}

}  // namespace

void bind_builder(nb::module_& module) {
  bind_value(module);
  nb::class_<Builder>(module, "Builder")
      .def(nb::init<>())
      .def(
          "input",
          [](Builder& builder, const std::string& name, std::string_view type, const Integers& shape,
             const std::vector<std::string>& symbols, std::string_view format, const Integers& before,
             const Integers& after) {
            return builder.input(name, {type_from_name(type), shape, format_from_name(format), before, after}, symbols);
          })
      .def("constant", [](Builder& builder, nb::handle array) { return builder.constant(to_memory(array)); })
      .def("output",
           [](Builder& builder, const std::string& name, const Value& value, std::string_view format,
              const Integers& before,
              const Integers& after) { builder.output(name, value, format_from_name(format), before, after); })
      .def("state", [](Builder& builder, const std::string& name,
                       nb::handle initial) { return builder.state(name, to_memory(initial)); })
      .def("assign", &Builder::assign)
      .def("op", call)
      .def("condition", &Builder::condition)
      .def(
          "loop",
          [](Builder& builder, const Input& count, const Values& carried, const Builder::Body& body,
             const std::function<Value(const Values&)>& test) {
            return builder.loop(argument_of(count), carried, body, test);
          },
          nb::arg().none(), nb::arg(), nb::arg(), nb::arg().none())
      .def("find", &Builder::operator[])
      .def("save", &Builder::save)
      .def("compile", [](const Builder& builder, const Engine& engine, const Options& options) {
        const nb::gil_scoped_release unlocked;
        return engine.compile(builder, options);
      });
}

}  // namespace marquet::python
