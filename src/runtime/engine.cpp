#include <marquet/tools.hpp>

#include "base/carried_entries.hpp"
#include "base/file.hpp"
#include "onnx/reader.hpp"
#include "onnx/writer.hpp"
#include "runtime/objects.hpp"
#include "runtime/stored_options.hpp"

namespace marquet {

std::string_view version() { return MARQUET_VERSION; }

Precision precision_from_name(std::string_view name) {
  if (name == "fp16") return Precision::fp16;
  if (name == "bf16") return Precision::bf16;
  core::require(name == "model", "unknown precision \"{}\": use model, fp16 or bf16", name);
  return Precision::model;
}

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> found;
  for (const core::DeviceEntry& entry : core::all_devices()) {
    found.push_back({entry.name, entry.description, entry.is_gpu, entry.problem});
  }
  return found;
}

Engine::Engine(std::string_view device) : state_(std::make_shared<State>(State{core::open_devices(device)})) {}

Engine Engine::from_opencl_queue(void* queue) {
  core::require(queue != nullptr, "the queue is null");
  const core::DeviceEntry entry = core::opencl_device_of(queue);
  core::require(entry.problem.empty(), "the queue's device cannot be used: {}", entry.problem);
  return Engine(std::make_shared<State>(State{{{entry.open(), entry.is_gpu}}}));
}

std::vector<DeviceInfo> Engine::devices() const {
  std::vector<DeviceInfo> used;
  for (const auto& [device, is_gpu] : state_->devices) used.push_back({device->name(), device->description(), is_gpu});
  return used;
}

Program Engine::load(const std::string& path, const Options& options) const {
  return core::make_program(*this, core::onnx::read_model(path), options);
}

Program Engine::load_bytes(std::string_view contents, const Options& options) const {
  // Weights may be read long after this call, when a new shape is compiled.
  const std::shared_ptr<std::byte> copy = core::allocate_bytes(contents.size());
  contents.copy(reinterpret_cast<char*>(copy.get()), contents.size());
  return core::make_program(*this, core::onnx::read_model(copy, contents.size()), options);
}

void Engine::package(const std::string& path, const std::string& destination, const Options& options,
                     const std::function<void(const Program&)>& warm_up) const {
  core::onnx::Model model = core::onnx::read_model(path);
  core::store_options(model, options);
  model.compiled = std::make_shared<core::CarriedEntries>();
  const Program program = core::make_program(*this, model, options);
  if (warm_up) warm_up(program);
  core::onnx::write_package(model, destination);
}

Memory read_tensor_proto(const std::string& path) { return core::to_memory(core::onnx::read_tensor(path)); }

void replace_file(const std::string& path, std::string_view contents) { core::write_atomically(path, contents); }

std::vector<std::string> unsupported_operators(const std::string& path) {
  return core::unsupported_operators(core::onnx::read_model(path));
}

}  // namespace marquet
