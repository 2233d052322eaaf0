#pragma once

#include "plan/weight_pool.hpp"
#include "runtime/interpreter/lowering.hpp"

namespace marquet::core::interpreter {

// A model ready to run, which compiles its segments as runs come to need them. Safe to call from many threads.
class Compiler {
 public:
  Compiler(onnx::Graph graph, InterpreterOptions options, std::span<const KeptPorts> kept);

  const InterpreterOptions& options() const { return options_; }
  const std::vector<Slot>& slots() const { return slots_; }
  const Routine& main() const { return main_; }

  // The segment that starts at a step and applies to the environment.
  Match segment_at(const Routine& routine, size_t position, const Environment& environment, bool is_wide);
  // Compiles the first segment for tensors that have only types and shapes, if that is possible. Returns it if it is
  // all that any run can need, and then lets go of the source and its weights.
  std::shared_ptr<const Segment> compile_ahead(const Environment& environment, bool inputs_never_change);

  // Throws if the weights and this many more bytes would exceed the memory limit.
  void check_memory(int64_t bytes) const;
  // What was used by the given run or a later one.
  ModelReport report(int64_t run) const;

 private:
  void compile(Lowered lowered, SegmentCache& cache, bool is_only_segment = false);
  void drop_source();

  onnx::Graph graph_;
  InterpreterOptions options_;
  std::vector<Slot> slots_;
  Routine main_;

  std::mutex compiling_;
  std::map<const Device*, WeightPool> pools_;
  std::atomic<int64_t> weight_bytes_ = 0, compilations_ = 0;
  std::atomic<double> compile_seconds_ = 0;
};

}  // namespace marquet::core::interpreter
