#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <chrono>

#include "bindings.hpp"

namespace marquet::python {
namespace {

using namespace nb::literals;

constexpr uintptr_t legacy_stream = 1;

// Calls `take` with the position of each port that the mapping names, its object, and that object as memory.
template <class Take>
void import_each(const Program& program, nb::handle mapping, Import how, const Take& take) {
  const std::string_view role = how.writes ? "output" : "input";
  if (!nb::isinstance<nb::dict>(mapping) && !nb::hasattr(mapping, "keys")) {
    throw Error("the " + std::string(role) + "s must be a dict by name, but are of type " +
                nb::inst_name(mapping).c_str());
  }
  const nb::handle make_dict(reinterpret_cast<PyObject*>(&PyDict_Type));
  const auto named = nb::borrow<nb::dict>(nb::isinstance<nb::dict>(mapping) ? nb::borrow(mapping) : make_dict(mapping));
  for (const auto [key, object] : named) {
    const nb::str name(key);
    const auto text = nb::cast<std::string_view>(name);
    const size_t position = how.writes ? program.output_position(text) : program.input_position(text);
    how.port = &(how.writes ? program.outputs() : program.inputs())[position];
    const auto failure = [&](const char* reason) {
      return Error(std::string(role) + " \"" + how.port->name + "\": " + reason);
    };
    try {
      take(position, object, to_memory(object, how));
    } catch (const Error& error) {
      throw failure(error.what());
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_Exception)) throw;
      throw failure(nb::str(error.value()).c_str());
    }
  }
}

bool is_on_cuda(const Memory& memory) {
  if (memory.is_sequence()) return std::ranges::any_of(memory.items(), is_on_cuda);
  return memory && memory.device().starts_with("cuda");
}

// Lets Ctrl-C, or the caller's function, stop a long run. It looks only now and then, since that takes the GIL.
class Watch {
 public:
  explicit Watch(nb::handle cancelled) : cancelled_(cancelled) {}

  bool should_stop() {
    const Clock::time_point now = Clock::now();
    if (next_ == Clock::time_point() && cancelled_.is_none()) next_ = now + interval;
    if (raised_ || now < next_) return raised_;
    next_ = now + interval;
    const nb::gil_scoped_acquire acquire;
    int answer = PyErr_CheckSignals();
    if (answer == 0 && !cancelled_.is_none()) {
      const nb::object result = nb::steal(PyObject_CallNoArgs(cancelled_.ptr()));
      answer = result.is_valid() ? PyObject_IsTrue(result.ptr()) : -1;
    }
    raised_ = answer < 0;
    return answer != 0;
  }
  bool raised() const { return raised_; }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds interval{100};

  nb::handle cancelled_;
  Clock::time_point next_;
  bool raised_ = false;
};

nb::dict run(const Program& program, const Network& network, nb::handle inputs, nb::handle outputs,
             std::optional<uintptr_t> stream, std::optional<double> timeout, nb::handle cancelled) {
  // PyTorch calls the legacy stream 0, which DLPack does not allow.
  const uintptr_t queue = std::max(stream.value_or(0), legacy_stream);
  std::vector<Memory> given(program.inputs().size());
  std::vector<Memory> results(program.outputs().size());
  std::vector<nb::object> targets(results.size());
  bool uses_cuda = false;
  import_each(program, inputs, {.stream = queue}, [&](size_t position, nb::handle, Memory memory) {
    uses_cuda |= is_on_cuda(memory);
    given[position] = std::move(memory);
  });
  if (!outputs.is_none()) {
    import_each(program, outputs, {.writes = true, .stream = queue},
                [&](size_t position, nb::handle object, Memory memory) {
                  uses_cuda |= is_on_cuda(memory);
                  if (memory && !memory.is_sequence()) targets[position] = nb::borrow(object);
                  results[position] = std::move(memory);
                });
  }

  Watch watch(cancelled);
  const bool has_queue = uses_cuda || stream.value_or(0) != 0;
  const RunControl control{.queue = has_queue ? reinterpret_cast<void*>(queue) : nullptr,
                           .timeout_seconds = timeout.value_or(0),
                           .cancelled = [&] { return watch.should_stop(); }};
  try {
    const nb::gil_scoped_release release;
    network.run_now(given, results, control);
  } catch (const Error&) {
    if (!watch.raised()) throw;
  }
  if (watch.raised()) nb::raise_python_error();

  nb::dict named;
  for (size_t n = 0; n < results.size(); ++n) {
    named[to_text(program.outputs()[n].name)] = targets[n].is_valid() ? targets[n] : to_python(results[n]);
  }
  return named;
}

nb::str profile(const Program& program, nb::handle inputs) {
  NamedMemory given;
  import_each(program, inputs, {}, [&](size_t position, nb::handle, Memory memory) {
    given[program.inputs()[position].name] = std::move(memory);
  });
  std::string trace;
  {
    const nb::gil_scoped_release release;
    trace = program.profile(given);
  }
  return to_text(trace);
}

nb::object shape_of(const Port& port) {
  if (!port.has_shape) return nb::none();
  nb::list shape;
  for (size_t axis = 0; axis < port.layout.shape.size(); ++axis) {
    const int64_t extent = port.layout.shape[axis];
    const std::string& symbol = port.symbols[axis];
    shape.append(extent >= 0 ? nb::cast(extent) : symbol.empty() ? nb::none() : nb::object(to_text(symbol)));
  }
  return shape;
}

}  // namespace

void bind_program(nb::module_& module) {
  nb::class_<Port>(module, "Port", "An input or output of a model.")
      .def_prop_ro("name", [](const Port& self) { return to_text(self.name); })
      .def_prop_ro("dtype", [](const Port& self) { return to_dtype(self.layout.type); })
      .def_prop_ro("shape", shape_of, nb::sig("def shape(self, /) -> list[int | str | None] | None"),
                   "An extent chosen at each run is its name, or None. The whole is None if the rank is unknown.")
      .def_ro("layout", &Port::layout)
      .def_ro("is_sequence", &Port::is_sequence)
      .def_ro("is_optional", &Port::is_optional)
      .def_ro("has_default", &Port::has_default)
      .def("__repr__", [](const Port& self) {
        return nb::str("<Port {!r} {} {}>").format(to_text(self.name), type_name(self.layout.type), shape_of(self));
      });

  nb::class_<Network>(module, "Network").def("reset", &Network::reset, nb::call_guard<nb::gil_scoped_release>());

  nb::class_<Program>(module, "Program")
      .def_prop_ro("inputs", [](const Program& self) { return self.inputs(); })
      .def_prop_ro("outputs", [](const Program& self) { return self.outputs(); })
      .def_prop_ro("metadata", &Program::metadata)
      .def_prop_ro("header", &Program::header)
      .def_prop_ro("device", &Program::device)
      .def("new_network", &Program::new_network)
      .def("run", run, "network"_a, "inputs"_a.none(), "outputs"_a.none(), "stream"_a.none(), "timeout"_a.none(),
           "cancelled"_a.none())
      .def("report", &Program::report, nb::call_guard<nb::gil_scoped_release>())
      .def("profile", profile, "inputs"_a);
}

}  // namespace marquet::python
