#pragma once

#include "backends/cuda/context.hpp"

namespace marquet::core::cuda {

// A kernel with all that its launch needs. Every parameter is a pointer or an i64.
struct Call {
  CUfunction function;
  unsigned blocks, threads, shared_bytes;
  std::vector<uint64_t> parameters;

  void set_kernel(const gpu::Launch& launch, CUfunction kernel, std::span<const int64_t> symbols);
  bool operator==(const Call&) const = default;

  // `address_of` gives the place of each of the launch's buffers.
  static Call of(const gpu::Launch& launch, CUfunction function,
                 const std::function<const void*(int buffer)>& address_of, const void* status,
                 std::span<const int64_t> symbols);
};

// Calls that run in order. Each may start early and wait for the one before, as launch.cuh describes.
// The context must be current.
class Chain {
 public:
  Chain(CUcontext context, std::vector<Call> calls, bool overlaps);

  void set_parameter(size_t call, size_t parameter, uint64_t value);
  // Takes on other calls if only a few of them differ, as when a decoder's cache grows.
  bool become(std::vector<Call>& calls);
  // Building a graph takes as long as several runs, so a chain is launched call by call until this is asked for.
  void record();
  // Brings the graph up to date. A launch that is under way keeps what it had.
  void update();
  void launch(CUstream stream);

 private:
  CUcontext context_;
  std::vector<Call> calls_;
  bool overlaps_;
  std::shared_ptr<CUgraph_st> graph_;
  std::shared_ptr<CUgraphExec_st> executable_;
  std::vector<CUgraphNode> nodes_;
  std::vector<size_t> changed_;
};

// Seconds from when the first call could go ahead until each could, for calls whose status words come from a Timeline.
class Timeline {
 public:
  Timeline(Context& context, size_t calls);

  const void* status_of(size_t call) const;
  struct Reading {
    std::vector<double> starts;  // One more than there are calls: the end of the last.
    Fault fault = Fault::none;
  };
  // Runs the calls once, as a graph.
  Reading measure(std::vector<Call> calls, CUstream stream) const;

 private:
  Context& context_;
  size_t calls_;
  Memory stamps_;
};

}  // namespace marquet::core::cuda
