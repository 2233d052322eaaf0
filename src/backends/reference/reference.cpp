// The oracle for the other back ends: the plain evaluator over the graph as it was written.

#include <chrono>

#include "backends/backends.hpp"
#include "plan/arena.hpp"

namespace marquet::core {
namespace {

class ReferenceExecutable final : public Executable {
 public:
  ReferenceExecutable(const Plan& plan, const CompileOptions& options) : plan_(plan) {
    summary.launches = std::ssize(plan.kernels);
    summary.schedules.assign(plan.kernels.size(), "plain evaluator");
    for (Buffer& buffer : plan_.buffers) {
      if (buffer.role != Buffer::constant) continue;
      Array& weights = buffer.contents;
      weights.data = std::static_pointer_cast<std::byte>(
          options.share({weights.data.get(), weights.bytes()}, [&] { return weights.data; }));
      summary.weight_bytes += static_cast<int64_t>(weights.bytes());
    }
  }

  Fault run(const Run& run) const override {
    const Arena arena = pack_arena(plan_, run.symbols);
    const std::shared_ptr<std::byte> memory = allocate_bytes(arena.bytes);
    const auto view_of_buffer = [&](int number) {
      const Buffer& buffer = plan_.buffers[number];
      void* data = buffer.role == Buffer::input      ? run.inputs[buffer.port].handle
                   : buffer.role == Buffer::output   ? run.outputs[buffer.port].handle
                   : buffer.role == Buffer::constant ? buffer.contents.data.get()
                                                     : memory.get() + arena.offsets[number];
      return HostView{buffer.type, {evaluate(buffer.elements, {.symbols = run.symbols})}, data};
    };
    const auto began = std::chrono::steady_clock::now();
    const auto elapsed = [&] {
      return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
    };
    for (int n = 0; n < std::ssize(plan_.kernels); ++n) {
      const Kernel& kernel = plan_.kernels[n];
      const double start = elapsed();
      const Fault fault = evaluate(
          kernel.node, [&](int argument) { return view_of_buffer(kernel.arguments[argument]); }, run.symbols);
      if (fault != Fault::none) return fault;
      if (run.profile) run.profile->push_back({n, start, elapsed() - start});
    }
    return Fault::none;
  }

 private:
  Plan plan_;
};

class ReferenceDevice final : public Device {
 public:
  std::string name() const override { return "reference"; }
  std::string description() const override { return "plain evaluator, for checking answers"; }
  Target target() const override { return {.optimizes = false}; }
  std::unique_ptr<Executable> compile(Plan& plan, const CompileOptions& options) override {
    return std::make_unique<ReferenceExecutable>(plan, options);
  }
};

}  // namespace

std::vector<DeviceEntry> reference_devices() {
  const auto device = std::make_shared<ReferenceDevice>();
  return {{.name = device->name(), .description = device->description(), .open = [device] { return device; }}};
}

}  // namespace marquet::core
