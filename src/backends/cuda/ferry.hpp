#pragma once

#include "backends/cuda/context.hpp"

namespace marquet::core::cuda {

// Moves tensors between ordinary host memory and the GPU, at nearly the speed of pinned memory. They cross in loads,
// and several threads copy one load to or from a pinned buffer while another is on the bus.
// It serves one stream at a time, and the context must be current.
class Ferry {
 public:
  // `threads` is as in CompileOptions.
  Ferry(const Context& context, int threads);

  void send(void* device, const void* host, int64_t bytes, CUstream stream);
  // The bytes arrive during finish(), if not before.
  void fetch(void* host, const void* device, int64_t bytes, CUstream stream);
  // Waits for all work in the stream.
  void finish(CUstream stream);

 private:
  struct Arrival {
    std::byte* to;
    const std::byte* from;
    int64_t bytes;
  };

  struct Hold {
    Memory memory;
    int64_t capacity = 0, used = 0;
  };

  std::byte* reserve(Hold& hold, int64_t bytes, CUstream stream);
  void copy_on_host(std::byte* to, const std::byte* from, int64_t bytes) const;

  const Context& context_;
  int threads_;
  Hold outward_, homeward_;
  std::vector<Arrival> arrivals_;
  std::vector<std::shared_ptr<CUevent_st>> events_;  // One follows each arrival but the last.
};

}  // namespace marquet::core::cuda
