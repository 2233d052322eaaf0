#include "bindings.hpp"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <nanobind/stl/string.h>
#include <numpy/arrayobject.h>

#include <algorithm>
#include <array>

namespace marquet::python {
namespace {

// By Type. The types after these, and bfloat16, come from the ml_dtypes package.
constexpr std::array<int, f64 + 1> numpy_numbers = {NPY_BOOL,   NPY_INT8,    NPY_UINT8,  NPY_INT16,  NPY_UINT16,
                                                    NPY_INT32,  NPY_UINT32,  NPY_INT64,  NPY_UINT64, NPY_HALF,
                                                    NPY_NOTYPE, NPY_FLOAT32, NPY_FLOAT64};

void load_numpy() {
  if (PyArray_ImportNumPyAPI() < 0) nb::raise_python_error();
}

nb::object checked(void* result) {
  if (result == nullptr) nb::raise_python_error();
  return nb::steal(static_cast<PyObject*>(result));
}

PyArrayObject* as_array(nb::handle object) { return reinterpret_cast<PyArrayObject*>(object.ptr()); }

// A new reference, which the NumPy function that is given it takes over.
PyArray_Descr* descriptor(Type type) { return reinterpret_cast<PyArray_Descr*>(to_dtype(type).release().ptr()); }

// Marquet extends the sign of these through their byte, and ml_dtypes does not.
Type stored_as(Type type) { return type == i4 || type == i2 ? i8 : type; }

Type type_of_descriptor(PyArray_Descr* found) {
  const auto* known = std::ranges::find(numpy_numbers, found->type_num);
  if (known != numpy_numbers.end()) return static_cast<Type>(known - numpy_numbers.begin());
  return type_from_name(nb::cast<std::string>(nb::handle(reinterpret_cast<PyObject*>(found)).attr("name")));
}

// Python's own numbers have no width, so they take the port's type unless that would change their kind or value.
nb::object array_of_values(nb::handle values, const Port* port) {
  nb::object array = checked(PyArray_FromAny(values.ptr(), nullptr, 0, 0, 0, nullptr));
  const bool is_untyped = PyList_Check(values.ptr()) || PyTuple_Check(values.ptr()) || PyLong_Check(values.ptr()) ||
                          PyFloat_CheckExact(values.ptr());
  if (port == nullptr || !is_untyped) return array;
  const bool wants_float = type_name(port->layout.type).find("float") != std::string_view::npos;
  const bool fits = PyArray_ISINTEGER(as_array(array)) || (wants_float && PyArray_ISFLOAT(as_array(array))) ||
                    PyArray_SIZE(as_array(array)) == 0;
  return fits ? checked(PyArray_FromAny(values.ptr(), descriptor(port->layout.type), 0, 0, 0, nullptr)) : array;
}

}  // namespace

nb::object to_dtype(Type type) {
  load_numpy();
  if (type <= f64 && type != bf16) return checked(PyArray_DescrFromType(numpy_numbers[type]));
  const nb::object scalar = nb::module_::import_("ml_dtypes").attr(to_text(type_name(type)));
  return checked(PyArray_DescrFromTypeObject(scalar.ptr()));
}

Type to_type(nb::handle dtype) {
  if (nb::isinstance<nb::str>(dtype)) return type_from_name(nb::cast<std::string>(dtype));
  const nb::object found = nb::module_::import_("numpy").attr("dtype")(dtype);
  return type_of_descriptor(reinterpret_cast<PyArray_Descr*>(found.ptr()));
}

bool is_numpy(nb::handle object) {
  load_numpy();
  return PyArray_Check(object.ptr());
}

Memory from_numpy(nb::handle object, const Import& how) {
  const bool is_array = is_numpy(object);
  nb::object array = is_array ? nb::borrow(object) : array_of_values(object, how.port);
  const Type type = type_of_descriptor(PyArray_DESCR(as_array(array)));
  const bool can_share = PyArray_ISCARRAY_RO(as_array(array)) && stored_as(type) == type;
  if (how.writes && !(is_array && can_share && PyArray_ISWRITEABLE(as_array(array)))) {
    throw Error("it must be a writable array that is contiguous, aligned and in the machine's byte order");
  }
  if (!can_share) {
    const int flags = NPY_ARRAY_CARRAY_RO | NPY_ARRAY_FORCECAST;
    array = checked(PyArray_FromArray(as_array(array), descriptor(stored_as(type)), flags));
  }
  PyArrayObject* source = as_array(array);
  const npy_intp* shape = PyArray_DIMS(source);
  return Memory::borrow({type, {shape, shape + PyArray_NDIM(source)}}, PyArray_DATA(source), PyArray_NBYTES(source),
                        keep_alive(array));
}

nb::object numpy_view(const Layout& layout, void* data, const int64_t* strides, nb::handle owner) {
  load_numpy();
  std::vector<npy_intp> byte_strides;
  for (size_t axis = 0; strides != nullptr && axis < layout.shape.size(); ++axis) {
    byte_strides.push_back(strides[axis] * static_cast<npy_intp>(element_size(layout.type)));
  }
  nb::object array =
      checked(PyArray_NewFromDescr(&PyArray_Type, descriptor(layout.type), static_cast<int>(layout.shape.size()),
                                   layout.shape.data(), byte_strides.data(), data, NPY_ARRAY_WRITEABLE, nullptr));
  if (PyArray_SetBaseObject(as_array(array), owner.inc_ref().ptr()) < 0) nb::raise_python_error();
  return array;
}

nb::object to_numpy(const Memory& memory) {
  const Layout& layout = memory.layout();
  if (!layout.is_plain()) return to_numpy(memory.view({layout.type, {layout.buffer_elements()}}));
  if (stored_as(layout.type) != layout.type) {
    return to_numpy(memory.view({stored_as(layout.type), layout.shape})).attr("astype")(to_dtype(layout.type));
  }
  auto* elements = new std::shared_ptr<void>(memory.map_bytes(false));
  const nb::capsule owner(elements, [](void* held) noexcept { delete static_cast<std::shared_ptr<void>*>(held); });
  return numpy_view(layout, elements->get(), nullptr, owner);
}

}  // namespace marquet::python
