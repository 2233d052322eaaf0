#include "backends/opencl/launcher.hpp"

namespace marquet::core::opencl {

Launcher::Launcher(const Step& step)
    : launch_(&step.launch),
      kernel_(create("load a kernel", api().CreateKernel, step.program.get(), gpu::entry_point)) {}

int Launcher::most_threads(cl_device_id device) const {
  return static_cast<int>(
      query<size_t>(api().GetKernelWorkGroupInfo, kernel_.get(), device, CL_KERNEL_WORK_GROUP_SIZE));
}

void Launcher::bind(std::span<const Memory> memory, cl_mem status, std::span<const int64_t> symbols) {
  cl_uint position = 0;
  const auto pass = [&]<class Value>(Value value) {
    check(api().SetKernelArg(kernel_.get(), position++, sizeof(Value), &value), "set a kernel's argument");
  };
  for (const int buffer : launch_->buffers) pass(memory[buffer].get());
  pass(status);
  for (const int symbol : launch_->symbols) pass(cl_long{symbols[symbol]});
  work_items_ = evaluate(launch_->grid[0], {.symbols = symbols}) * launch_->threads;
}

void Launcher::enqueue(cl_command_queue queue, Owned<cl_event>* event) const {
  const size_t threads = launch_->threads;
  cl_event made = nullptr;
  check(api().EnqueueNDRangeKernel(queue, kernel_.get(), 1, nullptr, &work_items_, &threads, 0, nullptr,
                                   event != nullptr ? &made : nullptr),
        "launch a kernel");
  if (event != nullptr) event->reset(made);
}

Interval interval_of(cl_event event) {
  const auto start = query<cl_ulong>(api().GetEventProfilingInfo, event, CL_PROFILING_COMMAND_START);
  return {start, query<cl_ulong>(api().GetEventProfilingInfo, event, CL_PROFILING_COMMAND_END) - start};
}

}  // namespace marquet::core::opencl
