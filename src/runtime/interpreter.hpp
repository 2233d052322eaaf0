#pragma once

#include <chrono>

#include "onnx/model.hpp"
#include "runtime/datum.hpp"

namespace marquet::core {

// A model keeps a value between runs by a metadata entry from this prefix plus an input's name to the name of the
// output that is its next value. The input starts from its default, or else from zeros.
inline constexpr std::string_view state_prefix = "marquet.state.";
struct KeptPorts {
  size_t input, output;
};

struct InterpreterOptions {
  // In order of preference. A node goes to the first that can run it.
  std::vector<std::shared_ptr<Device>> devices;
  PlanOptions plan = {};
  CompileOptions compile = {};
  std::map<std::string, Integers, std::less<>> shapes = {};  // Fixes the extents of inputs.
  int64_t memory_limit = 0;  // The most bytes that weights and one run's tensors may take. 0 means no limit.
};

// A stretch of a model that was compiled as one plan.
struct SegmentReport {
  std::string device;
  std::string reason;  // Why it is not on the preferred device. Empty if it is.
  Plan plan;           // Without the contents of constants. Its sizes have the examples that it was compiled for.
  Executable::Summary summary;
  int64_t copied_bytes = 0, arena_bytes = 0;
  double compile_seconds = 0;
};

struct ModelReport {
  // What the latest run used, in order, or what the first will use if every size is fixed. Otherwise empty.
  std::vector<std::shared_ptr<const SegmentReport>> segments;
  std::vector<std::string> host_nodes;  // Control flow and operators that ran on the host between those segments.
  int64_t compilations = 0;             // Of segments, since the model was loaded.
  double compile_seconds = 0;           // Likewise.
};

struct SegmentTime {
  std::shared_ptr<const SegmentReport> segment;
  std::vector<KernelTime> kernels;
};

struct RunOptions {
  bool outputs_on_device = false;  // Whether outputs that the run allocates stay where they were computed.
  void* queue = nullptr;           // Of the preferred device, as in Run.
  std::vector<SegmentTime>* profile = nullptr;
  // Both are checked before each segment and each iteration of a loop.
  std::function<bool()> cancelled = {};
  std::optional<std::chrono::steady_clock::time_point> deadline = {};
};

// Runs a source model, by lowering and compiling as much of it at a time as the data at hand allows.
// Safe to call from many threads. Every error starts with the model's label.
class Interpreter {
 public:
  // Compiles at once if every input's size is fixed. Keeps no reference to the model's file.
  Interpreter(onnx::Model model, InterpreterOptions options);
  Interpreter(const Interpreter&) = delete;
  ~Interpreter();

  const std::string& label() const;
  const std::map<std::string, std::string>& metadata() const;
  // Those that have a default value come last, after the first required_inputs().
  const std::vector<onnx::Port>& inputs() const;
  size_t required_inputs() const;
  // With their true types and extents, if the model was compiled at once.
  const std::vector<onnx::Port>& outputs() const;
  // Pass what a run gave for such an output to the next run, once, and to nothing else: it may grow in place.
  const std::vector<KeptPorts>& kept() const;

  // Takes one datum for each port. An input left empty takes its default. An output that holds a tensor on entry is
  // written there, and must have the right type and shape; the others are set to new memory.
  // A port with a format or padding is passed flat: its shape is the one extent of its whole buffer.
  void run(std::span<const Datum> inputs, std::span<Datum> outputs, const RunOptions& options = {}) const;

  ModelReport report() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// One line for each kind of operator in the model that Marquet cannot run, with its nodes and the reason.
std::vector<std::string> unsupported_operators(const onnx::Model& model);

}  // namespace marquet::core
