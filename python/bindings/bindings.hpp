#pragma once

#include <nanobind/nanobind.h>

#include <marquet/marquet.hpp>

namespace marquet::python {

namespace nb = nanobind;

// How a Python object is to be taken.
struct Import {
  const Port* port = nullptr;  // If set, it tells a sequence from a nested list, and gives a list's element type.
  bool writes = false;         // The object itself will be written, so a copy will not do.
  uintptr_t stream = 1;        // The CUDA stream that will use it. 1 is the legacy default stream.
};

// Takes None, a Memory, a NumPy array, a DLPack tensor, or what NumPy can turn into an array. It shares the elements
// unless they are on the host and not aligned, contiguous and in the machine's byte order.
Memory to_memory(nb::handle object, const Import& how = {});
// None, a list, a NumPy array that shares host memory, or a Memory for that of a device.
nb::object to_python(const Memory& memory);

// NumPy. A buffer with a format or padding is a flat array.
nb::object to_dtype(Type type);
Type to_type(nb::handle dtype);
bool is_numpy(nb::handle object);
Memory from_numpy(nb::handle object, const Import& how);
nb::object to_numpy(const Memory& memory);
// An array over memory that `owner` keeps alive. Strides count elements; without them it is row-major.
nb::object numpy_view(const Layout& layout, void* data, const int64_t* strides, nb::handle owner);

// DLPack. The exporter is an object with the two methods of that protocol.
Memory from_dlpack(nb::handle object, const Import& how);
nb::object dlpack_exporter(const Memory& memory);

// Keeps an object alive, and may be dropped on any thread.
std::shared_ptr<void> keep_alive(nb::object object);
// A model's names need not be valid UTF-8.
nb::str to_text(std::string_view text);

void bind_builder(nb::module_& module);
void bind_custom(nb::module_& module);
void bind_memory(nb::module_& module);
void bind_program(nb::module_& module);

}  // namespace marquet::python
