#pragma once

#include <marquet/program.hpp>

namespace marquet {

class Builder;

enum class Precision {
  model,  ///< The model's own types.
  fp16,   ///< Narrower storage and products. Sums stay in f32, and inputs and outputs keep their types.
  bf16,
};
MARQUET_API Precision precision_from_name(std::string_view name);

struct Options {
  Precision precision = Precision::model;
  int threads = 0;       ///< 0 stands for all the cores that this process may use.
  bool tune = false;     ///< Time candidate kernels, and keep the winners in the cache.
  bool optimize = true;  ///< If false, nothing is fused and there are no sub-tensors.
  /// Shapes to fix inputs to, by name. A fixed shape gets fully specialised kernels.
  std::map<std::string, std::vector<std::int64_t>> shapes = {};
  /// The most bytes that the weights and one run's tensors may take. 0 means no limit.
  std::int64_t memory_limit = 0;
  /// For debugging: passes to leave out, and a folder for the graph after each pass and for the kernel sources.
  std::vector<std::string> skipped_passes = {};
  std::string dump_folder = {};
  /// For each input named here, the output that is its value at the next run, such as a decoder's key-value cache.
  /// The value stays on the device, grows in place, and is not returned. The input may be given, to set it.
  std::map<std::string, std::string> keep = {};
};

struct DeviceInfo {
  std::string name;  ///< As Engine takes it, such as "cuda:0".
  std::string description;
  bool is_gpu = false;
  std::string problem = {};  ///< Empty if it can be used; otherwise what is wrong and how to fix it.
};

/// Every device that was found, in the order in which "auto" considers them.
MARQUET_API std::vector<DeviceInfo> devices();
MARQUET_API std::string_view version();

/// A device, or a list of them in order of preference. Copies refer to the same engine.
class MARQUET_API Engine {
 public:
  /// "auto", "cpu", "cuda[:N]", "opencl[:N]", "reference", or a list such as "opencl,cpu".
  explicit Engine(std::string_view device = "auto");

  /// An engine in the context of the caller's cl_command_queue, so that it can use the caller's queues and buffers.
  /// CUDA needs no such call: Marquet works in each device's primary context, as the CUDA runtime and PyTorch do.
  static Engine from_opencl_queue(void* queue);

  /// The devices that it uses, in order of preference.
  std::vector<DeviceInfo> devices() const;

  /// An ONNX or .marquet file, the contents of one, or a network built by hand.
  Program load(const std::string& path, const Options& options = {}) const;
  Program load_bytes(std::string_view contents, const Options& options = {}) const;
  Program compile(const Builder& builder, const Options& options = {}) const;
  /// Compiles a model file, and writes a .marquet file that loads without compiling. If the model has free sizes or
  /// control flow, `warm_up` should run it on typical inputs: the file holds the kernels that those runs need.
  void package(const std::string& path, const std::string& destination, const Options& options = {},
               const std::function<void(const Program&)>& warm_up = {}) const;

  /// New memory on the device, filled with zeros.
  Memory allocate(const Layout& layout) const;
  /// The caller's own CUdeviceptr or cl_mem (on the CPU, a pointer), with no copy. `owner` is kept while it is in use.
  Memory borrow(Layout layout, void* handle, std::size_t bytes, std::shared_ptr<void> owner = {}) const;

  struct State;
  const State& state() const { return *state_; }

 private:
  explicit Engine(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace marquet
