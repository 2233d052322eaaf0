#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <marquet/tools.hpp>

#include "bindings.hpp"

namespace marquet::python {
namespace {

using namespace nb::literals;
using Unlocked = nb::call_guard<nb::gil_scoped_release>;

void bind_errors_and_warnings(nb::module_& module) {
  const nb::object type = nb::steal(PyErr_NewExceptionWithDoc(
      "marquet.Error", "A bad model, input or option, or a device that cannot do what was asked.", PyExc_RuntimeError,
      nullptr));
  module.attr("Error") = type;
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* python_type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Error& error) {
          PyErr_SetObject(static_cast<PyObject*>(python_type), to_text(error.what()).ptr());
        }
      },
      type.inc_ref().ptr());
  set_log_callback([](LogLevel level, std::string_view message) {
    if (level != LogLevel::warning || !nb::is_alive()) return;
    const nb::gil_scoped_acquire acquire;
    if (PyErr_WarnEx(PyExc_RuntimeWarning, to_text(message).c_str(), 2) < 0) PyErr_WriteUnraisable(nullptr);
  });
}

void bind_engine(nb::module_& module) {
  nb::class_<DeviceInfo>(module, "Device")
      .def_ro("name", &DeviceInfo::name, "As the device option spells it, such as 'cuda:0'.")
      .def_ro("description", &DeviceInfo::description)
      .def_ro("is_gpu", &DeviceInfo::is_gpu)
      .def_ro("problem", &DeviceInfo::problem, "Empty if it can be used; otherwise what is wrong and how to fix it.")
      .def("__repr__", [](const DeviceInfo& self) {
        return "<Device " + self.name + ": " + self.description + (self.problem.empty() ? "" : "; " + self.problem) +
               ">";
      });
  module.def("devices", devices, Unlocked(),
             "Every device that was found, in the order in which 'auto' considers them.");

  nb::class_<Options>(module, "Options")
      .def(
          "__init__",
          [](Options* self, std::string_view precision, int threads, bool tune, bool optimize,
             decltype(Options::shapes) shapes, int64_t memory_limit, std::vector<std::string> skipped_passes,
             std::string dump_folder, decltype(Options::keep) keep) {
            new (self) Options{precision_from_name(precision),
                               threads,
                               tune,
                               optimize,
                               std::move(shapes),
                               memory_limit,
                               std::move(skipped_passes),
                               std::move(dump_folder),
                               std::move(keep)};
          },
          "precision"_a, "threads"_a, "tune"_a, "optimize"_a, "shapes"_a, "memory_limit"_a, "skipped_passes"_a,
          "dump_folder"_a, "keep"_a);

  nb::class_<Engine>(module, "Engine", "A device, or a list of them in order of preference.")
      .def(nb::init<std::string_view>(), "device"_a = "auto", Unlocked())
      .def_static(
          "from_opencl_queue",
          [](uintptr_t queue) { return Engine::from_opencl_queue(reinterpret_cast<void*>(queue)); }, "queue"_a,
          "An engine in the context of the caller's cl_command_queue.")
      .def_prop_ro("devices", &Engine::devices)
      .def("allocate", &Engine::allocate, "layout"_a, "New memory on the device, filled with zeros.")
      .def(
          "borrow",
          [](const Engine& self, const Layout& layout, uintptr_t handle, size_t bytes, nb::object owner) {
            return self.borrow(layout, reinterpret_cast<void*>(handle), bytes, keep_alive(std::move(owner)));
          },
          "layout"_a, "handle"_a, "nbytes"_a, "owner"_a = nb::none(),
          "The caller's own CUdeviceptr, cl_mem or pointer.");

  module.def("load", &Engine::load, Unlocked());
  module.def("load_bytes", [](const Engine& engine, const nb::bytes& contents, const Options& options) {
    const std::string_view text(contents.c_str(), contents.size());
    const nb::gil_scoped_release release;
    return engine.load_bytes(text, options);
  });
  module.def("replace_file", [](const std::string& path, const nb::bytes& contents) {
    replace_file(path, {contents.c_str(), contents.size()});
  });
  module.def("operators", &operators, "Every operator by name, and whether it runs on the device or the host.");
  module.def("package", &Engine::package, Unlocked());
}

}  // namespace
}  // namespace marquet::python

NB_MODULE(_native, module) {
  using namespace marquet::python;
  // Objects that a daemon thread or a traceback still holds at exit are not leaks worth a message.
  nb::set_leak_warnings(false);
  module.attr("version") = marquet::version();
  bind_errors_and_warnings(module);
  bind_memory(module);
  bind_program(module);
  bind_engine(module);
  bind_builder(module);
  bind_custom(module);
}
