#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "bindings.hpp"

namespace marquet::python {
namespace {

using namespace nb::literals;
using Integers = std::vector<int64_t>;

Memory to_tensor(nb::handle object, const Import& how) {
  if (is_numpy(object)) return from_numpy(object, how);
  if (nb::isinstance<Memory>(object)) return nb::cast<Memory>(object);
  return nb::hasattr(object, "__dlpack__") ? from_dlpack(object, how) : from_numpy(object, how);
}

void write(const Memory& memory, nb::handle values) {
  const Layout& layout = memory.layout();
  const Port port{.layout = layout};
  const Memory source = to_memory(values, {&port});
  const Layout wanted{layout.type, layout.is_plain() ? layout.shape : Integers{layout.buffer_elements()}};
  if (source.layout() != wanted && source.layout() != layout) {
    throw Error("the values are " + to_string(source.layout()) + ", but must be " + to_string(wanted));
  }
  std::memmove(memory.map_bytes(true).get(), source.map_bytes(false).get(), layout.bytes());
}

void bind_layout(nb::module_& module) {
  nb::class_<Layout>(module, "Layout", "What a tensor holds, and where each element lies in its buffer.")
      .def(
          "__init__",
          [](Layout* self, nb::handle dtype, Integers shape, std::string_view format, Integers before, Integers after) {
            new (self)
                Layout{to_type(dtype), std::move(shape), format_from_name(format), std::move(before), std::move(after)};
          },
          "dtype"_a, "shape"_a, "format"_a = "plain", "pad_before"_a = Integers(), "pad_after"_a = Integers())
      .def_prop_ro("dtype", [](const Layout& self) { return to_dtype(self.type); })
      .def_ro("shape", &Layout::shape)
      .def_prop_ro("format", [](const Layout& self) { return format_name(self.format); })
      .def_ro("pad_before", &Layout::pad_before)
      .def_ro("pad_after", &Layout::pad_after)
      .def_prop_ro("buffer_elements", &Layout::buffer_elements)
      .def_prop_ro("nbytes", &Layout::bytes)
      .def("offset", &Layout::offset, "index"_a, "Where an element lies in the buffer, counted in elements.")
      .def(
          "__eq__", [](const Layout& self, const Layout& other) { return self == other; }, nb::is_operator(),
          nb::sig("def __eq__(self, other: object, /) -> bool"))
      .def("__repr__", [](const Layout& self) { return "<Layout " + to_string(self) + ">"; });
}

}  // namespace

std::shared_ptr<void> keep_alive(nb::object object) {
  return {object.release().ptr(), [](PyObject* held) {
            if (!nb::is_alive()) return;
            const nb::gil_scoped_acquire acquire;
            Py_DECREF(held);
          }};
}

nb::str to_text(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace");
  if (decoded == nullptr) nb::raise_python_error();
  return nb::steal<nb::str>(decoded);
}

Memory to_memory(nb::handle object, const Import& how) {
  if (object.is_none()) return {};
  const bool is_list = nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object);
  if (how.port == nullptr || !how.port->is_sequence || !is_list) return to_tensor(object, how);
  std::vector<Memory> items;
  for (const nb::handle item : object) items.push_back(to_tensor(item, how));
  return Memory::sequence(std::move(items));
}

nb::object to_python(const Memory& memory) {
  if (!memory) return nb::none();
  if (!memory.is_sequence()) return memory.device().empty() ? to_numpy(memory) : nb::cast(memory);
  nb::list items;
  for (const Memory& item : memory.items()) items.append(to_python(item));
  return items;
}

void bind_memory(nb::module_& module) {
  bind_layout(module);
  nb::class_<Memory>(module, "Memory", "A layout over a buffer, on the host or on a device.")
      .def_static(
          "borrow", [](nb::handle tensor) { return to_tensor(tensor, {.writes = true}); }, "tensor"_a,
          "The buffer of a NumPy array or DLPack tensor, with no copy. A run takes it faster than the tensor itself.")
      .def_prop_ro("layout", [](const Memory& self) { return self.layout(); })
      .def_prop_ro("dtype", [](const Memory& self) { return to_dtype(self.layout().type); })
      .def_prop_ro("shape", [](const Memory& self) { return nb::tuple(nb::cast(self.layout().shape)); })
      .def_prop_ro("device", &Memory::device, "Such as 'cuda:0'. Empty for host memory.")
      .def_prop_ro(
          "handle", [](const Memory& self) { return reinterpret_cast<uintptr_t>(self.handle()); },
          "A host pointer, a CUdeviceptr or a cl_mem.")
      .def("view", &Memory::view, "layout"_a, "The same buffer under another layout, which must fit in it.")
      .def("numpy", to_numpy, "Host memory itself, or a copy of device memory. Flat if it has a format or padding.")
      .def("write", write, "values"_a, "Copies in an array like the one that numpy() gives.")
      // A run has ended when it returns, so there is nothing for the consumer's stream to wait for.
      .def("__dlpack__", [](const Memory& self,
                            const nb::kwargs& kwargs) { return dlpack_exporter(self).attr("__dlpack__")(**kwargs); })
      .def("__dlpack_device__", [](const Memory& self) { return dlpack_exporter(self).attr("__dlpack_device__")(); })
      .def("__repr__", [](const Memory& self) {
        return "<Memory " + to_string(self.layout()) + " on " + (self.device().empty() ? "the host" : self.device()) +
               ">";
      });
}

}  // namespace marquet::python
