#pragma once

#include "backends/opencl/context.hpp"

namespace marquet::core::opencl {

// A launch and its compiled program.
struct Step {
  gpu::Launch launch;
  Program program = {};
};

// A kernel object, which holds its arguments and so serves one thread at a time.
class Launcher {
 public:
  // The step must outlive it.
  explicit Launcher(const Step& step);

  // The most threads that a group of this kernel can have, which may be fewer than the device's limit.
  int most_threads(cl_device_id device) const;
  // `memory` is by buffer of the plan.
  void bind(std::span<const Memory> memory, cl_mem status, std::span<const int64_t> symbols);
  void enqueue(cl_command_queue queue, Owned<cl_event>* event = nullptr) const;

 private:
  const gpu::Launch* launch_;
  Owned<cl_kernel> kernel_;
  size_t work_items_ = 0;
};

// On the device's clock, for a finished command of a queue that profiles.
struct Interval {
  cl_ulong start_nanoseconds, nanoseconds;
};
Interval interval_of(cl_event event);

}  // namespace marquet::core::opencl
