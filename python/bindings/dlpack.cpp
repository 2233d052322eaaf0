#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>

#include <array>

#include "bindings.hpp"

namespace marquet::python {
namespace {

using Code = nb::dlpack::dtype_code;

// By Type. DLPack packs the narrower types, which Marquet does not.
constexpr std::array<Code, f8e8m0 + 1> codes = {Code::Bool,
                                                Code::Int,
                                                Code::UInt,
                                                Code::Int,
                                                Code::UInt,
                                                Code::Int,
                                                Code::UInt,
                                                Code::Int,
                                                Code::UInt,
                                                Code::Float,
                                                Code::Bfloat,
                                                Code::Float,
                                                Code::Float,
                                                Code::Float8_E4M3FN,
                                                Code::Float8_E4M3FNUZ,
                                                Code::Float8_E5M2,
                                                Code::Float8_E5M2FNUZ,
                                                Code::Float8_E8M0FNU};

nb::dlpack::dtype dlpack_type(Type type) {
  if (type >= codes.size()) throw Error("DLPack cannot carry " + std::string(type_name(type)) + "; use numpy()");
  return {static_cast<uint8_t>(codes[type]), static_cast<uint8_t>(8 * element_size(type)), 1};
}

Type type_of_dlpack(nb::dlpack::dtype found) {
  for (size_t number = 0; number < codes.size(); ++number) {
    if (dlpack_type(static_cast<Type>(number)) == found) return static_cast<Type>(number);
  }
  throw Error("its DLPack type, code " + std::to_string(found.code) + " of " + std::to_string(found.bits) +
              " bits, is not supported");
}

// Opening an engine lists the devices, which is too slow for each run. They stay open, as PyTorch's contexts do.
const Engine& cuda_engine(int number) {
  static auto& engines = *new std::map<int, Engine>();
  const auto found = engines.find(number);
  return (found != engines.end() ? found : engines.emplace(number, "cuda:" + std::to_string(number)).first)->second;
}

nb::object capsule_of(nb::handle object, nb::handle stream) {
  const nb::object method = object.attr("__dlpack__");
  try {
    return method(nb::arg("stream") = stream, nb::arg("max_version") = nb::make_tuple(1, 1));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    return method(nb::arg("stream") = stream);  // Producers from before DLPack 1.0 have no max_version.
  }
}

// nanobind does not look at the version, which comes first. A capsule that is left unused calls its own deleter.
void check_version(nb::handle capsule) {
  constexpr const char* name = "dltensor_versioned";
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return;
  const uint32_t major = *static_cast<const uint32_t*>(PyCapsule_GetPointer(capsule.ptr(), name));
  if (major != 1) throw Error("it has DLPack version " + std::to_string(major) + ", but only version 1 is taken");
}

template <class Tensor>
Memory consume(nb::handle capsule, bool is_cuda, const Import& how) {
  Tensor tensor;
  if (!nb::try_cast(capsule, tensor, false)) throw Error("it is read-only, or not a DLPack tensor");
  const Layout layout{type_of_dlpack(tensor.dtype()), {tensor.shape_ptr(), tensor.shape_ptr() + tensor.ndim()}};
  void* data = const_cast<void*>(static_cast<const void*>(tensor.data()));
  const nb::capsule owner(new Tensor(tensor), [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  if (!is_cuda) return from_numpy(numpy_view(layout, data, tensor.stride_ptr(), owner), how);

  int64_t stride = 1;
  for (size_t axis = tensor.ndim(); axis-- > 0 && tensor.size() > 0; stride *= layout.shape[axis]) {
    if (layout.shape[axis] > 1 && tensor.stride(axis) != stride) {
      throw Error("a device tensor must be contiguous; in PyTorch, pass tensor.contiguous()");
    }
  }
  return cuda_engine(tensor.device_id()).borrow(layout, data, tensor.nbytes(), keep_alive(owner));
}

}  // namespace

Memory from_dlpack(nb::handle object, const Import& how) {
  const int kind = nb::cast<int>(nb::int_(object.attr("__dlpack_device__")()[0]));
  const bool is_cuda = kind == nb::device::cuda::value || kind == nb::device::cuda_managed::value;
  if (!is_cuda && kind != nb::device::cpu::value && kind != nb::device::cuda_host::value) {
    throw Error("it is on DLPack device type " + std::to_string(kind) + ", but only host and CUDA tensors are taken");
  }
  // The producer makes the tensor safe to use on the stream that it is told of.
  const nb::object capsule = capsule_of(object, is_cuda ? nb::object(nb::int_(how.stream)) : nb::none());
  check_version(capsule);
  return how.writes ? consume<nb::ndarray<>>(capsule, is_cuda, how)
                    : consume<nb::ndarray<nb::ro>>(capsule, is_cuda, how);
}

nb::object dlpack_exporter(const Memory& memory) {
  const Layout& layout = memory.layout();
  const std::vector<int64_t> extents = layout.is_plain() ? layout.shape : std::vector{layout.buffer_elements()};
  const std::vector<size_t> shape(extents.begin(), extents.end());
  const std::string device = memory.device();
  const int kind = device.empty()               ? nb::device::cpu::value
                   : device.starts_with("cuda") ? nb::device::cuda::value
                                                : nb::device::opencl::value;
  const size_t colon = device.find(':');
  const int number = colon == std::string::npos ? 0 : std::stoi(device.substr(colon + 1));
  return nb::ndarray<nb::array_api>(memory.handle(), shape.size(), shape.data(), nb::cast(memory), nullptr,
                                    dlpack_type(layout.type), kind, number)
      .cast();
}

}  // namespace marquet::python
