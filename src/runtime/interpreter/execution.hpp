#pragma once

#include "runtime/interpreter/compiler.hpp"

namespace marquet::core::interpreter {

// Throws unless a tensor that the caller gave for an output can hold a result of this type and shape.
void check_destination(const DeviceArray& given, Type type, const Integers& shape, const std::string& name);

// One run of a model, on one thread.
class Execution {
 public:
  // `destinations` has, for each of the model's outputs, the caller's memory if segments may write straight into it.
  Execution(Compiler& compiler, const RunOptions& options, std::span<const DeviceArray* const> destinations,
            int64_t number)
      : environment(compiler.slots()),
        compiler_(compiler),
        options_(options),
        destinations_(destinations),
        number_(number) {}

  // Runs a routine whose inputs are in the environment, and leaves its outputs there.
  void run(const Routine& routine);
  // Runs the body of a control-flow node.
  std::vector<Content> call(const Routine& body, std::vector<Content> arguments);

  Environment environment;
  int64_t gathered_bytes = 0;  // What loops hold outside the environment, for the memory limit.

 private:
  void check_progress() const;
  void run_on_host(const Routine& routine, size_t position);
  std::vector<Content> call_host_operator(const Step& step);
  size_t run_segment(const Routine& routine, size_t position);
  Fault launch(const Match& match, std::vector<Held>& outputs) const;
  Held place_output(const Segment& segment, const Segment::Output& output, Integers shape) const;
  void check_memory(const Match& match) const;
  void record_results(const Match& match, std::vector<Held>& outputs);

  Compiler& compiler_;
  const RunOptions& options_;
  std::span<const DeviceArray* const> destinations_;
  int64_t number_;
};

}  // namespace marquet::core::interpreter
