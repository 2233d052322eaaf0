#include <marquet/marquet.h>

#include <marquet/engine.hpp>
#include <span>

#include "base/context.hpp"

struct marquet_model {
  marquet::Engine engine;
  marquet::Program program;
  std::vector<marquet_tensor> inputs = {}, outputs = {};
};

namespace marquet {
namespace {

using core::require;

thread_local std::string latest_error;

// No exception may cross into C, so a failure gives null or false.
template <class Work>
auto guarded(const Work& work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::exception& error) {
    latest_error = error.what();
    return {};
  }
}

// It points into the layout. The names of types are string literals, so they end in a zero.
marquet_tensor describe(const char* name, const Layout& layout) {
  return {name, type_name(layout.type).data(), static_cast<int>(layout.shape.size()), layout.shape.data()};
}

std::vector<marquet_tensor> describe(const std::vector<Port>& ports) {
  std::vector<marquet_tensor> list;
  for (const Port& port : ports) {
    list.push_back(describe(port.name.c_str(), port.layout));
    if (!port.has_shape) list.back().rank = -1;
  }
  return list;
}

template <class Load>
marquet_model* load_model(const marquet_options* given, const Load& load) {
  return guarded([&] {
    const marquet_options settings = given != nullptr ? *given : marquet_options{};
    const Engine engine(settings.device != nullptr ? settings.device : "auto");
    const Options options{.precision = precision_from_name(settings.precision ? settings.precision : "model"),
                          .threads = settings.threads,
                          .tune = settings.tune,
                          .optimize = !settings.no_optimize,
                          .memory_limit = settings.memory_limit};
    const Program program = load(engine, options);
    return new marquet_model{engine, program, describe(program.inputs()), describe(program.outputs())};
  });
}

const char* name_of(const marquet_tensor& tensor) {
  require(tensor.name != nullptr, "every tensor needs a name");
  return tensor.name;
}

Memory borrow(const Engine& engine, const marquet_tensor& tensor) {
  const auto where = [&] { return fmt::format("tensor \"{}\"", tensor.name); };
  return core::with_context(where, [&] {
    require(tensor.dtype != nullptr, "it has no dtype");
    require(tensor.rank == 0 || (tensor.rank > 0 && tensor.shape), "it has no shape");
    Layout layout{type_from_name(tensor.dtype), {tensor.shape, tensor.shape + tensor.rank}};
    return tensor.on_device ? engine.borrow(std::move(layout), tensor.data, tensor.bytes)
                            : Memory::borrow(std::move(layout), tensor.data, tensor.bytes);
  });
}

marquet_tensor hand_over(const char* name, const Memory& memory) {
  marquet_tensor tensor = describe(name, memory.layout());
  tensor.data = memory.handle();
  tensor.bytes = memory.layout().bytes();
  tensor.on_device = !memory.device().empty();
  tensor.owner = new Memory(memory);
  return tensor;
}

void run(const marquet_model& model, std::span<const marquet_tensor> inputs, std::span<marquet_tensor> outputs,
         void* queue) {
  const Program& program = model.program;
  std::vector<Memory> given(program.inputs().size());
  std::vector<Memory> results(program.outputs().size());
  for (const marquet_tensor& input : inputs) {
    const size_t position = program.input_position(name_of(input));
    require(!given[position], "input \"{}\" is given twice", input.name);
    given[position] = borrow(model.engine, input);
  }
  for (const marquet_tensor& output : outputs) {
    const size_t position = program.output_position(name_of(output));
    require(!program.outputs()[position].is_sequence, "output \"{}\" is a sequence, which needs C++", output.name);
    if (output.data == nullptr) continue;
    require(!results[position], "output \"{}\" is given twice", output.name);
    results[position] = borrow(model.engine, output);
  }
  program.network().run_now(given, results, {queue});
  for (marquet_tensor& output : outputs) {
    const Memory& result = results[program.output_position(output.name)];
    if (output.data != nullptr || !result) continue;
    marquet_release(&output);  // An empty tensor from an earlier run may have had no data.
    output = hand_over(output.name, result);
  }
}

const marquet_tensor* item(const std::vector<marquet_tensor>& list, size_t position) {
  return position < list.size() ? &list[position] : nullptr;
}

}  // namespace
}  // namespace marquet

const char* marquet_version() { return marquet::version().data(); }
const char* marquet_error() { return marquet::latest_error.c_str(); }

marquet_model* marquet_load(const char* path, const marquet_options* options) {
  return marquet::load_model(options, [&](const marquet::Engine& engine, const marquet::Options& settings) {
    marquet::require(path != nullptr, "the path is null");
    return engine.load(path, settings);
  });
}

marquet_model* marquet_load_bytes(const void* contents, size_t bytes, const marquet_options* options) {
  return marquet::load_model(options, [&](const marquet::Engine& engine, const marquet::Options& settings) {
    marquet::require(contents != nullptr, "the contents are null");
    return engine.load_bytes({static_cast<const char*>(contents), bytes}, settings);
  });
}

void marquet_free(marquet_model* model) { delete model; }

const marquet_tensor* marquet_input(const marquet_model* model, size_t position) {
  return marquet::item(model->inputs, position);
}

const marquet_tensor* marquet_output(const marquet_model* model, size_t position) {
  return marquet::item(model->outputs, position);
}

bool marquet_run(const marquet_model* model, const marquet_tensor* inputs, size_t input_count, marquet_tensor* outputs,
                 size_t output_count, void* queue) {
  return marquet::guarded([&] {
    marquet::require(model != nullptr, "the model is null");
    marquet::run(*model, {inputs, input_count}, {outputs, output_count}, queue);
    return true;
  });
}

void marquet_release(marquet_tensor* tensor) {
  if (tensor->owner == nullptr) return;
  delete static_cast<marquet::Memory*>(tensor->owner);
  *tensor = {tensor->name};
}
